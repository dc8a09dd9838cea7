#include "ops/models/conditioning.hpp"

#include "base/fail.hpp"
#include "ops/models/joined_layers.hpp"
#include "ops/models/networks.hpp"

namespace warpkiln::detail::models {
namespace {

constexpr std::int64_t kAtomPairWidth = 16;

/// Algorithm 5 of AlphaFold 3, up to its transformer. Pairs of atoms are [B, W, queries, keys, channels].
class AtomEncoder {
 public:
  AtomEncoder(const LayerBuilder& module, const ConditioningLayout& layout, std::string precision)
      : module_(module.child(layout.encoder)), layout_(layout), precision_(std::move(precision)) {
    Network& net = module_.net();
    net.input("ref_pos", f32, {"B", kWindowedAtoms, 3});
    net.input("key_atom", i64, {"B", "W", kAtomKeys});
    net.input("atom_pad_mask", f32, {"B", kWindowedAtoms});
  }

  Symbol embed_atoms() const {
    Symbols addends;
    for (const ConditioningLayout::Embedding& embedding : layout_.atoms) {
      JoinedParts parts;
      for (const AtomFeature& each : embedding.features) parts.push_back({feature(each), each.width});
      if (embedding.biased) addends["bias"] = module_.weight(embedding.layer + ".bias", {kAtomWidth});
      addends = {{"residual", joined_linear(module_, parts, embedding.layer, kAtomWidth, precision_, addends)}};
    }
    const Symbol& sum = addends.at("residual");
    if (!layout_.masks_atoms) return sum;
    return module_.formula("x * mask", {{"x", sum}, {"mask", module_.reshaped("ref_mask", "B,-1,1")}});
  }

  Symbol condition_atoms(const Symbol& q, const Symbol& s) const {
    Network& net = module_.net();
    const Symbol tokens = module_.normed_linear(s, layout_.from_single, {kAtomWidth, kSingleWidth}, precision_);
    return net.add("tokens_to_atoms",
                   {{"x", tokens}, {"token", net.input("atom_token", i64, {"B", kWindowedAtoms})}, {"base", q}});
  }

  Symbol embed_pairs(const Symbol& c, const Symbol& z) const {
    Network& net = module_.net();
    const Symbol token_pairs = module_.normed_linear(z, layout_.from_pairs, {kAtomPairWidth, kPairWidth}, precision_);
    const Symbol from_tokens =
        gathered(token_pairs, net.input("token_pair", i64, {"B", "W", kAtomQueries, kAtomKeys}), kAtomPairWidth);
    const Symbol active = relu(c);
    const auto share = [&](const std::string& layer) {
      return module_.linear(active, layer, {kAtomPairWidth, kAtomWidth}, precision_);
    };
    // Zero stands for padding, as it does for the keys beyond either end.
    const Symbol space =
        module_.formula("where(mask, uid + 1, 0)",
                        {{"mask", "atom_pad_mask"}, {"uid", net.input("ref_space_uid", f32, {"B", kWindowedAtoms})}});
    const Symbol p = module_.formula("(i == j) * (i > 0) * geometry + from_tokens + query + key",
                                     {{"i", as_queries(space, 1)},
                                      {"j", as_keys(space, 1)},
                                      {"geometry", geometry()},
                                      {"from_tokens", from_tokens},
                                      {"query", as_queries(share(layout_.query), kAtomPairWidth)},
                                      {"key", as_keys(share(layout_.key), kAtomPairWidth)}});
    Symbol hidden = p;
    for (const char* layer : {".1", ".3", ".5"})
      hidden = module_.linear(relu(hidden), layout_.pair_mlp + layer, {kAtomPairWidth, kAtomPairWidth}, precision_);
    return module_.formula("p + hidden", {{"p", p}, {"hidden", hidden}});
  }

 private:
  /// [B, atoms, width]
  Symbol feature(const AtomFeature& each) const {
    SymbolicShape shape{"B", kWindowedAtoms};
    if (each.width > 1) shape.emplace_back(each.width);
    const bool is_declared = each.name == "ref_pos" || each.name == "atom_pad_mask";
    Symbol x = is_declared ? each.name : module_.net().input(each.name, f32, shape);
    if (each.name == "ref_charge" && layout_.squashes_charge)
      x = module_.formula("log(x + sqrt(x * x + 1))", {{"x", x}});
    return each.width > 1 ? x : module_.reshaped(x, "B,-1,1");
  }

  Symbol relu(const Symbol& x) const { return module_.formula("relu(x)", {{"x", x}}); }
  Symbol gathered(const Symbol& x, const Symbol& index, std::int64_t width) const {
    return module_.net().add("gather", {{"x", module_.reshaped(x, fmt::format("-1,{}", width))}, {"index", index}});
  }
  Symbol as_queries(const Symbol& x, std::int64_t width) const {
    return module_.reshaped(x, fmt::format("B,W,{},1,{}", kAtomQueries, width));
  }
  Symbol as_keys(const Symbol& x, std::int64_t width) const {
    return module_.reshaped(gathered(x, "key_atom", width), fmt::format("B,W,1,{},{}", kAtomKeys, width));
  }

  Symbol geometry() const {
    const Symbol offset =
        module_.formula(layout_.offset_formula, {{"i", as_queries("ref_pos", 3)}, {"j", as_keys("ref_pos", 3)}});
    const Symbol table = module_.transposed_weight(layout_.offset, {kAtomPairWidth, 3});
    const auto column = [&](const std::string& layer) {
      return module_.reshaped(module_.weight(layer + ".weight", {kAtomPairWidth, 1}), "-1");
    };
    Symbols tensors{{"w_distance", column(layout_.distance)}, {"w_mask", column(layout_.same_space)}};
    for (const int axis : {0, 1, 2}) {
      tensors[fmt::format("x{}", axis)] = module_.slice(offset, 4, axis, 1);
      tensors[fmt::format("w{}", axis)] = module_.select(table, 0, axis);
    }
    return module_.formula("x0 * w0 + x1 * w1 + x2 * w2 + w_distance / (1 + x0 * x0 + x1 * x1 + x2 * x2) + w_mask",
                           tensors);
  }

  LayerBuilder module_;
  const ConditioningLayout& layout_;
  std::string precision_;
};

/// [layers, B, heads, rows, columns], in one pass over `z`. `shape` is [layers, heads, channels].
Symbol biases_of_stack(const LayerBuilder& module, const Family& family, std::string OfStacks::*which, const Symbol& z,
                       const Shape& shape, const std::string& precision) {
  const ConditioningLayout& layout = family.conditioning;
  const std::string& stack = family.diffusion.stacks.*which;
  const std::string list =
      (layout.bias_lists.*which).empty() ? stack + "." + family.trunk.blocks : layout.bias_lists.*which;
  const std::string each = fmt::format("{{0..{}}}.", shape[0] - 1);
  const auto of_norm = [&](const char* part) {
    if (!layout.shares_bias_norm)
      return module.child(list).child(each + layout.bias.norm).weight(part, {shape[0], shape[2]});
    return module.expanded(module.child(stack).child(layout.bias.norm).weight(part, {shape[2]}),
                           fmt::format("{},{}", shape[0], shape[2]));
  };
  Symbols tensors{{"z", z}, {"norm_weight", of_norm("weight")}};
  if (module.has_norm_offsets()) tensors["norm_bias"] = of_norm("bias");
  return module.add("pair_bias", list, tensors, {{"weight", each + layout.bias.linear + ".weight", shape}},
                    {{"precision", precision}});
}

Symbol embed_token_pairs(const LayerBuilder& module, const ConditioningLayout& layout, const std::string& precision) {
  const auto pairs = [&](const char* name, std::int64_t width) {
    return JoinedPart{module.net().input(name, f32, {"B", "U", "U", width}), width};
  };
  if (layout.relative_width == kPairWidth)
    return module.normed_linear(pairs("z", 2 * kPairWidth).x, layout.pairs, {kPairWidth, 2 * kPairWidth}, precision);
  const JoinedParts parts{pairs("z", kPairWidth), pairs("relative_position_encoding", layout.relative_width)};
  return joined_linear(module, joined_norm(module, parts, layout.pairs.norm, precision), layout.pairs.linear,
                       kPairWidth, precision);
}

}  // namespace

Symbol condition_pairs(const LayerBuilder& module, const Family& family, const std::string& precision) {
  Symbol z = embed_token_pairs(module, family.conditioning, precision);
  // As in the models, this stream has the type that the layer above gives it.
  for (const std::string& layer : family.conditioning.pair_transitions)
    z = transition(module, family.trunk, layer, z, kPairWidth, 2 * kPairWidth, precision);
  return z;
}

Conditions condition_stacks(const LayerBuilder& module, const Family& family, const Params& params,
                            const Tracks& tracks, DType z_dtype, const Precisions& precisions) {
  module.net().size("W", (integer_of(params, "tokens") + 3) / 4);
  const AtomEncoder encoder(module, family.conditioning, precisions.single);
  const Symbol q = encoder.embed_atoms();
  const Symbol c = encoder.condition_atoms(q, tracks.s);
  Conditions conditions{.q = family.conditioning.conditions_queries ? c : q, .c = c};

  const Symbol wide_z = z_dtype == f32 ? tracks.z : module.formula("z", {{"z", tracks.z}}, f32);
  // A window is one row, since an op takes fewer rows than a large structure has atoms.
  const Symbol p = module.reshaped(encoder.embed_pairs(c, wide_z), fmt::format("B,W,-1,{}", kAtomPairWidth));
  const std::int64_t atom_layers = integer_of(params, "atom_layers");
  for (const auto which : {&OfStacks::encoder, &OfStacks::decoder}) {
    // The operands stay in f32, since a sum over 16 channels is too short to average out their rounding.
    Symbol biases =
        biases_of_stack(module, family, which, p, {atom_layers, kAtomHeads, kAtomPairWidth}, precisions.single);
    if (precisions.pair_dtype() != f32) biases = module.formula("x", {{"x", biases}}, precisions.pair_dtype());
    conditions.biases.*which =
        module.reshaped(biases, fmt::format("{},B,{},-1,{}", atom_layers, kAtomHeads, kAtomKeys));
  }
  conditions.biases.tokens =
      biases_of_stack(module, family, &OfStacks::tokens, tracks.z,
                      {integer_of(params, "token_layers"), kTokenHeads, kPairWidth}, precisions.pair);
  return conditions;
}

Schema pair_conditioning_schema(const Family& /*family*/) { return f32_schema({}); }

Network pair_conditioning(const Family& family, const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params).with_norm_offsets(family.diffusion.has_norm_offsets);
  net.output("next_z", condition_pairs(module, family, Precisions::of(params).single));
  return net;
}

Schema boltz2_conditioning_schema(const Family& family) { return pair_schema(family, stack_depth_params()); }

Network boltz2_conditioning(const Family& family, const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const Precisions precisions = Precisions::of(params);
  const Tracks tracks{net.input("s", f32, {"B", "U", kSingleWidth}), condition_pairs(module, family, precisions.pair)};
  const Conditions conditions = condition_stacks(module, family, params, tracks, precisions.pair_dtype(), precisions);
  net.output("q", conditions.q);
  net.output("c", conditions.c);
  net.output("atom_enc_bias", conditions.biases.encoder);
  net.output("atom_dec_bias", conditions.biases.decoder);
  net.output("token_trans_bias", conditions.biases.tokens);
  return net;
}

}  // namespace warpkiln::detail::models
