#include "ops/models/denoiser.hpp"

#include <numbers>

#include "base/fail.hpp"
#include "ops/models/joined_layers.hpp"

namespace warpkiln::detail::models {
namespace {

/// The weights of all blocks of one transformer.
struct StackedBlocks {
  LayerBuilder list;
  std::int64_t layers;

  Symbol weight(const std::string& name, Shape shape) const {
    shape.insert(shape.begin(), layers);
    return list.weight(fmt::format("{{0..{}}}.{}", layers - 1, name), shape);
  }
};

Symbols modulation_weights(const StackedBlocks& blocks, const DiffusionLayout& layout, bool has_key_norm,
                           std::int64_t width, std::int64_t cond_width) {
  const std::int64_t count = has_key_norm ? 3 : 2;
  const std::string norms =
      fmt::format("{{{},{}}}.", has_key_norm ? layout.atom_norms : layout.query_norm, layout.transition_norm);
  const std::string gates = fmt::format("{{{},{}}}.", layout.attention_gate, layout.transition_gate);
  const auto& names = layout.adaptive_norm;
  return {{"w_scale", blocks.weight(norms + names.scale + ".weight", {count, width, cond_width})},
          {"b_scale", blocks.weight(norms + names.scale + ".bias", {count, width})},
          {"w_shift", blocks.weight(norms + names.shift + ".weight", {count, width, cond_width})},
          {"cond_norm_weight", blocks.weight(norms + names.norm + ".weight", {count, cond_width})},
          {"w_gate", blocks.weight(gates + "weight", {2, width, cond_width})},
          {"b_gate", blocks.weight(gates + "bias", {2, width})}};
}

Symbols block_weights(const StackedBlocks& blocks, const DiffusionLayout& layout, std::int64_t width) {
  const auto& names = layout.transition;
  const auto widening = [&](const std::string& name) { return blocks.weight(name + ".weight", {2 * width, width}); };
  Symbols tensors{{"b_q", blocks.weight(layout.attention + "q.bias", {width})},
                  {"w_s", blocks.weight(names.out + ".weight", {width, 2 * width})}};
  for (const std::string letter : {"q", "k", "v", "g", "o"})
    tensors["w_" + letter] = blocks.weight(fmt::format("{}{}.weight", layout.attention, letter), {width, width});
  if (names.third.empty()) {
    tensors.insert({{"w_a", widening(names.a)}, {"w_b", widening(names.b)}});
    return tensors;
  }
  // Boltz's SwiGLU takes the SiLU of its second half.
  const Symbol halves = blocks.weight(names.a + ".weight", {4 * width, width});
  const auto half = [&](std::int64_t which) { return blocks.list.slice(halves, 1, which * 2 * width, 2 * width); };
  tensors.insert({{"w_a", half(1)}, {"w_b", half(0)}, {"w_c", widening(names.third)}});
  return tensors;
}

}  // namespace

Symbol fourier_features(const LayerBuilder& module, const DiffusionLayout::Fourier& layout, const Symbol& sigmas,
                        double sigma_data) {
  const Symbol w = module.weight(layout.w, layout.is_linear_layer ? Shape{kFourierWidth, 1} : Shape{kFourierWidth});
  return module.formula(
      fmt::format("cos({} * (log(max(sigma / {}, 1e-20)) / 4 * w + b))", 2 * std::numbers::pi, sigma_data),
      {{"sigma", module.reshaped(sigmas, "-1,1")},
       {"w", module.reshaped(w, "-1")},
       {"b", module.weight(layout.b, {kFourierWidth})}});
}

Denoiser::Denoiser(const LayerBuilder& sampler, const Family& family, const Params& params)
    : module_(sampler.inside(family.diffusion.module).with_norm_offsets(family.diffusion.has_norm_offsets)),
      family_(family),
      layout_(family.diffusion),
      params_(params),
      precision_(text_of(params, "precision")),
      glue_(precision_ == "tf32x3" ? "tf32x3" : "tf32") {
  module_.net().size("N", integer_of(params, "samples"));
  module_.net().input("token_pad_mask", f32, {"B", "U"});
  if (is_given_all()) {
    declare_conditions();
  } else {
    make_conditions();
  }
}

void Denoiser::declare_conditions() {
  Network& net = module_.net();
  net.size("A", 8 * integer_of(params_, "tokens"));
  const auto bias = [&](const char* name, const Value& queries, const Value& keys, const char* depth,
                        std::int64_t heads) {
    const DType dtype = dtype_of(params_, "bias_dtype");
    const Value& layers = params_.at(depth);
    if (flag_of(params_, "stacked_biases")) return net.input(name, dtype, {layers, "B", heads, queries, keys});
    return net.add("stack_bias", {{"z", net.input(name, dtype, {"B", queries, keys, layers, heads})}});
  };
  single_ = module_.normed_linear(net.input("s", f32, {"B", "U", kTokenWidth}), layout_.single,
                                  {layout_.condition_width, kTokenWidth}, glue_, layout_.has_single_bias);
  conditions_ = {net.input("q", f32, {"B", "A", kAtomWidth}),
                 net.input("c", f32, {"B", "A", kAtomWidth}),
                 {bias("atom_enc_bias", "A", kAtomKeys, "atom_layers", kAtomHeads),
                  bias("token_trans_bias", "U", "U", "token_layers", kTokenHeads),
                  bias("atom_dec_bias", "A", kAtomKeys, "atom_layers", kAtomHeads)}};
  net.input("atom_pad_mask", f32, {"B", "A"});
  net.input("atom_token", i64, {"B", "A"});
}

void Denoiser::make_conditions() {
  Network& net = module_.net();
  const Symbol s = net.input("s_trunk", f32, {"B", "U", kSingleWidth});
  const Symbol z = layout_.given == DiffusionLayout::Given::trunk ? condition_pairs(module_, family_, glue_)
                                                                  : net.input("z", f32, {"B", "U", "U", kPairWidth});
  conditions_ = condition_stacks(module_, family_, params_, {s, z}, f32, {precision_, glue_});

  const JoinedParts parts{{s, kSingleWidth},
                          {net.input("s_inputs", f32, {"B", "U", family_.input_width}), family_.input_width}};
  Symbols addends;
  if (layout_.has_single_bias)
    addends["bias"] = module_.weight(layout_.single.linear + ".bias", {layout_.condition_width});
  single_ = joined_linear(module_, joined_norm(module_, parts, layout_.single.norm, glue_), layout_.single.linear,
                          layout_.condition_width, glue_, addends);
}

Symbol Denoiser::embed_noise(const Symbol& sigmas) const {
  return module_.normed_linear(fourier_features(module_, layout_.fourier, sigmas, sigma_data()), layout_.noise,
                               {layout_.condition_width, kFourierWidth}, glue_);
}

Denoiser::Result Denoiser::denoise(const Symbol& noisy, const Symbol& sigma, const Symbol& embedding) const {
  Network& net = module_.net();
  const Symbol s = condition_tokens(embedding);
  const Symbol q = stack(&OfStacks::encoder, embed_positions(noisy, sigma), conditions_.c);
  const Symbol widened = module_.linear(q, layout_.to_tokens, {kTokenWidth, kAtomWidth}, glue_);
  const Symbol base = module_.normed_linear(s, layout_.from_single, {kTokenWidth, layout_.condition_width}, glue_);
  const Symbol tokens = stack(&OfStacks::tokens,
                              net.add("atoms_to_tokens", {{"x", widened}, {"token", "atom_token"}, {"base", base}}), s);
  const Symbol a = module_.normed_linear(tokens, layout_.to_atoms, {kAtomWidth, kTokenWidth}, glue_);
  const Symbol decoded = stack(
      &OfStacks::decoder, net.add("tokens_to_atoms", {{"x", a}, {"token", "atom_token"}, {"base", q}}), conditions_.c);
  const Symbol positions = module_.formula(
      fmt::format("{0} * {0} / (t * t + {0} * {0}) * x + t * {0} * rsqrt(t * t + {0} * {0}) * update", sigma_data()),
      {{"t", sigma},
       {"x", noisy},
       {"update", module_.normed_linear(decoded, layout_.to_positions, {3, kAtomWidth}, glue_)}});
  return {masked(positions), tokens};
}

Symbol Denoiser::normed(const Symbol& tokens) const {
  const LayerBuilder norm = module_.child(layout_.to_atoms.norm);
  return module_.net().add("layer_norm",
                           {{"x", tokens}, {"weight", norm.name_of("weight")}, {"bias", norm.name_of("bias")}});
}

Symbol Denoiser::masked(const Symbol& positions) const {
  if (!layout_.masks_positions) return positions;
  return module_.formula("x * mask", {{"x", positions}, {"mask", module_.reshaped("atom_pad_mask", "B,1,-1,1")}});
}

Symbol Denoiser::condition_tokens(const Symbol& embedding) const {
  Symbol s = module_.formula("s + e", {{"s", single_}, {"e", embedding}});
  for (const std::string& layer : layout_.single_transitions)
    s = transition(module_, family_.trunk, layer, s, layout_.condition_width, 2 * layout_.condition_width, glue_);
  return s;
}

// A product of depth 3 is cheaper as a formula.
Symbol Denoiser::embed_positions(const Symbol& noisy, const Symbol& sigma) const {
  const Symbol matrix = module_.transposed_weight(layout_.positions, {kAtomWidth, layout_.position_features});
  Symbols tensors{{"q", module_.reshaped(conditions_.q, fmt::format("B,1,{},{}", atoms(), kAtomWidth))}, {"t", sigma}};
  for (const int axis : {0, 1, 2}) {
    tensors[fmt::format("x{}", axis)] = module_.slice(noisy, 3, axis, 1);
    tensors[fmt::format("w{}", axis)] = module_.select(matrix, 0, axis);
  }
  return module_.formula(fmt::format("q + (x0 * w0 + x1 * w1 + x2 * w2) * rsqrt(t * t + {0} * {0})", sigma_data()),
                         tensors);
}

Symbol Denoiser::stack(std::string OfStacks::*which, const Symbol& x, const Symbol& cond) const {
  const bool of_atoms = which != &OfStacks::tokens;
  const std::string& path = layout_.stacks.*which;
  const StackedBlocks blocks{module_.child(path).child(family_.trunk.blocks),
                             integer_of(params_, of_atoms ? "atom_layers" : "token_layers")};
  const std::int64_t width = of_atoms ? kAtomWidth : kTokenWidth;
  Params attributes{{"precision", precision_}};

  Symbols tensors = modulation_weights(blocks, layout_, of_atoms && !layout_.atom_norms.empty(), width,
                                       of_atoms ? kAtomWidth : layout_.condition_width);
  tensors["cond"] = cond;
  const Symbol modulation = module_.net().add("block_modulation", tensors, attributes, path + ".modulation");

  tensors = block_weights(blocks, layout_, width);
  for (const std::string port : {"scales", "shifts", "gates", "ranges"})
    tensors[port] = fmt::format("{}:{}", modulation, port);
  tensors.insert(
      {{"x", x}, {"bias", conditions_.biases.*which}, {"mask", of_atoms ? "atom_pad_mask" : "token_pad_mask"}});
  if (of_atoms) attributes.insert({{"key_norm", layout_.key_norm}, {"edges", layout_.edges}});
  return module_.net().add(of_atoms ? "atom_transformer" : "diffusion_transformer", tensors, attributes, path);
}

}  // namespace warpkiln::detail::models
