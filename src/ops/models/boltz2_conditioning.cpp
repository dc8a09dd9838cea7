#include "ops/models/boltz2_conditioning.hpp"

#include "base/fail.hpp"
#include "ops/models/boltz_layers.hpp"

namespace warpkiln::detail::boltz {
namespace {

constexpr std::int64_t kAtomPairWidth = 16;

/// Boltz's `AtomEncoder`. Pairs of atoms are [B, W, queries, keys, channels], for W windows.
class AtomEncoder {
 public:
  AtomEncoder(LayerBuilder module, std::string precision)
      : module_(std::move(module)), precision_(std::move(precision)) {
    Network& net = module_.net();
    net.input("ref_pos", f32, {"B", kAtoms, 3});
    net.input("key_atom", i64, {"B", "W", kAtomKeys});
  }

  /// The layer's width is no multiple of 8, so it is applied in parts that the matrix cores can take.
  Symbol embed_atoms() const {
    constexpr std::int64_t kElements = 128;
    constexpr std::int64_t kNameLetters = std::int64_t{4} * 64;
    Network& net = module_.net();
    const Symbol matrix = module_.weight("embed_atom_features.weight", {kAtomWidth, 4 + kElements + kNameLetters});
    const Symbols first{{"bias", module_.weight("embed_atom_features.bias", {kAtomWidth})}};
    Symbol sum;
    std::int64_t start = 0;
    const auto add_part = [&](const Symbol& x, std::int64_t width) {
      Symbols tensors = sum.empty() ? first : Symbols{{"residual", sum}};
      tensors.insert({{"x", x}, {"weight", module_.slice(matrix, 1, start, width)}});
      sum = net.add("linear", tensors, {{"precision", precision_}});
      start += width;
    };
    add_part("ref_pos", 3);
    add_part(module_.reshaped(net.input("ref_charge", f32, {"B", kAtoms}), "B,-1,1"), 1);
    add_part(net.input("ref_element", f32, {"B", kAtoms, kElements}), kElements);
    add_part(net.input("ref_atom_name_chars", f32, {"B", kAtoms, kNameLetters}), kNameLetters);
    return sum;
  }

  Symbol condition_atoms(const Symbol& q) const {
    Network& net = module_.net();
    const Symbol tokens = module_.normed_linear(net.input("s", f32, {"B", "U", kSingleWidth}), "s_to_c_trans.0",
                                                "s_to_c_trans.1", {kAtomWidth, kSingleWidth}, precision_);
    return net.add("tokens_to_atoms",
                   {{"x", tokens}, {"token", net.input("atom_token", i64, {"B", kAtoms})}, {"base", q}});
  }

  Symbol embed_pairs(const Symbol& c, const Symbol& z) const {
    Network& net = module_.net();
    const Symbol token_pairs =
        module_.normed_linear(z, "z_to_p_trans.0", "z_to_p_trans.1", {kAtomPairWidth, kPairWidth}, precision_);
    const Symbol from_tokens =
        gathered(token_pairs, net.input("token_pair", i64, {"B", "W", kAtomQueries, kAtomKeys}), kAtomPairWidth);
    const Symbol active = relu(c);
    const auto share = [&](const char* layer) {
      return module_.linear(active, layer, {kAtomPairWidth, kAtomWidth}, precision_);
    };
    // Zero stands for padding, as it does for the keys beyond either end.
    const Symbol space =
        module_.formula("where(mask, uid + 1, 0)", {{"mask", net.input("atom_pad_mask", f32, {"B", kAtoms})},
                                                    {"uid", net.input("ref_space_uid", f32, {"B", kAtoms})}});
    const Symbol p = module_.formula("(i == j) * (i > 0) * geometry + from_tokens + query + key",
                                     {{"i", as_queries(space, 1)},
                                      {"j", as_keys(space, 1)},
                                      {"geometry", geometry()},
                                      {"from_tokens", from_tokens},
                                      {"query", as_queries(share("c_to_p_trans_q.1"), kAtomPairWidth)},
                                      {"key", as_keys(share("c_to_p_trans_k.1"), kAtomPairWidth)}});
    Symbol hidden = p;
    for (const char* layer : {"p_mlp.1", "p_mlp.3", "p_mlp.5"})
      hidden = module_.linear(relu(hidden), layer, {kAtomPairWidth, kAtomPairWidth}, precision_);
    return module_.formula("p + hidden", {{"p", p}, {"hidden", hidden}});
  }

 private:
  static constexpr const char* kAtoms = "32 * W";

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
    const Symbol offset = module_.formula("j - i", {{"i", as_queries("ref_pos", 3)}, {"j", as_keys("ref_pos", 3)}});
    const Symbol table = module_.transposed_weight("embed_atompair_ref_pos", {kAtomPairWidth, 3});
    const auto column = [&](const std::string& layer) {
      return module_.reshaped(module_.weight(layer + ".weight", {kAtomPairWidth, 1}), "-1");
    };
    Symbols tensors{{"w_distance", column("embed_atompair_ref_dist")}, {"w_mask", column("embed_atompair_mask")}};
    for (const int axis : {0, 1, 2}) {
      tensors[fmt::format("x{}", axis)] = module_.slice(offset, 4, axis, 1);
      tensors[fmt::format("w{}", axis)] = module_.select(table, 0, axis);
    }
    return module_.formula("x0 * w0 + x1 * w1 + x2 * w2 + w_distance / (1 + x0 * x0 + x1 * x1 + x2 * x2) + w_mask",
                           tensors);
  }

  LayerBuilder module_;
  std::string precision_;
};

Symbol condition_pairs(const LayerBuilder& module, const std::string& precision) {
  Symbol z =
      module.normed_linear(module.net().input("z", f32, {"B", "U", "U", 2 * kPairWidth}), "dim_pairwise_init_proj.0",
                           "dim_pairwise_init_proj.1", {kPairWidth, 2 * kPairWidth}, precision);
  // As in Boltz, this stream has the type that the layer above gives it.
  for (const char* layer : {"transitions.0", "transitions.1"})
    z = transition(module, layer, z, kPairWidth, 2 * kPairWidth, precision);
  return z;
}

/// [layers, B, heads, rows, columns], in one pass over `z`.
Symbol biases_of_stack(const LayerBuilder& module, const std::string& list, const Symbol& z, const Shape& shape,
                       const std::string& precision) {
  const std::string each = fmt::format("{{0..{}}}.", shape[0] - 1);
  return module.add("pair_bias", list, {{"z", z}},
                    {{"norm_weight", each + "0.weight", {shape[0], shape[2]}},
                     {"norm_bias", each + "0.bias", {shape[0], shape[2]}},
                     {"weight", each + "1.weight", shape}},
                    {{"precision", precision}});
}

}  // namespace

Schema conditioning_schema() { return pair_schema(stack_depth_params()); }

Network conditioning(const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const Precisions precisions(params);
  net.size("W", (integer_of(params, "tokens") + 3) / 4);
  const Symbol z = condition_pairs(module.child("pairwise_conditioner"), precisions.pair);
  const AtomEncoder encoder(module.child("atom_encoder"), precisions.single);
  const Symbol q = encoder.embed_atoms();
  const Symbol c = encoder.condition_atoms(q);
  net.output("q", q);
  net.output("c", c);

  const Symbol wide_z = precisions.pair_dtype() == f32 ? z : module.formula("z", {{"z", z}}, f32);
  // A window is one row, since an op takes fewer rows than a large structure has atoms.
  const Symbol p = module.reshaped(encoder.embed_pairs(c, wide_z), fmt::format("B,W,-1,{}", kAtomPairWidth));
  const std::int64_t atom_layers = integer_of(params, "atom_layers");
  for (const std::string stack : {"atom_enc", "atom_dec"}) {
    const Symbol biases =
        biases_of_stack(module, stack + "_proj_z", p, {atom_layers, kAtomHeads, kAtomPairWidth}, precisions.pair);
    net.output(stack + "_bias",
               module.reshaped(biases, fmt::format("{},B,{},-1,{}", atom_layers, kAtomHeads, kAtomKeys)));
  }
  net.output("token_trans_bias",
             biases_of_stack(module, "token_trans_proj_z", z,
                             {integer_of(params, "token_layers"), kTokenHeads, kPairWidth}, precisions.pair));
  return net;
}

}  // namespace warpkiln::detail::boltz
