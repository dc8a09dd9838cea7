#include "base/fail.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/models/networks.hpp"
#include "ops/models/trunk_layers.hpp"

namespace warpkiln::detail::models {
namespace {

/// The part of z that all samples share, as [B, U, U, channels].
Symbol shared_pairs(const LayerBuilder& module, const Symbol& s_inputs, const Precisions& precisions) {
  constexpr std::int64_t kBondTypes = 7;
  Network& net = module.net();
  const auto pairs = [&](const char* name) { return net.input(name, f32, {"B", "U", "U", kPairWidth}); };
  const auto projected = [&](const char* layer, const char* axes) {
    return module.reshaped(module.linear(s_inputs, layer, {kPairWidth, kSingleWidth}, precisions.single),
                           fmt::format("B,{},{}", axes, kPairWidth));
  };
  const Symbol features = module.formula(
      "z + relative + contacts + bond * w_bond + bond_type + i + j",
      {{"z", module.layer_norm(pairs("z"), "z_norm", kPairWidth)},
       {"relative", pairs("relative_position_encoding")},
       {"contacts", pairs("contact_encoding")},
       {"bond", net.input("token_bonds", f32, {"B", "U", "U", 1})},
       {"w_bond", module.reshaped(module.weight("token_bonds.weight", {kPairWidth, 1}), "-1")},
       {"bond_type",
        module.embedding(net.input("type_bonds", i64, {"B", "U", "U"}), "token_bonds_type", {kBondTypes, kPairWidth})},
       {"i", projected("s_to_z", "U,1")},
       {"j", projected("s_to_z_transpose", "1,U")}});
  const Symbol product =
      module.formula("i * j", {{"i", projected("s_to_z_prod_in1", "U,1")}, {"j", projected("s_to_z_prod_in2", "1,U")}});
  return module.formula(
      "features + product",
      {{"features", features},
       {"product", module.linear(product, "s_to_z_prod_out", {kPairWidth, kPairWidth}, precisions.single)}});
}

}  // namespace

Schema boltz2_confidence_schema(const Family& family) {
  return pair_schema(family, {count_param("blocks", "In the stack", 8, 1024)});
}

Network boltz2_confidence(const Family& family, const Params& params) {
  constexpr DistanceBins kBins{64, 2, 22};
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const Precisions precisions = Precisions::of(params);
  net.size("N", 1);
  const auto single = [&](const char* name, const char* norm) {
    return module.layer_norm(net.input(name, f32, {"B", "U", kSingleWidth}), norm, kSingleWidth);
  };

  const Symbol s_inputs = single("s_inputs", "s_inputs_norm");
  const Symbol s = module.formula(
      "s + inputs",
      {{"s", single("s", "s_norm")},
       {"inputs", module.linear(s_inputs, "s_input_to_s", {kSingleWidth, kSingleWidth}, precisions.single)}});
  const Symbol positions = net.input("positions", f32, {"B", "N", "U", 3});
  const Symbol distances =
      distance(module, module.reshaped(positions, "B * N,U,1,3"), module.reshaped(positions, "B * N,1,U,3"));
  const Symbol bins = module.formula(kBins.formula(), {{"distance", module.reshaped(distances, "B,N,U,U")}}, i32);
  const Symbol z = module.formula(
      "shared + distogram",
      {{"shared", module.reshaped(shared_pairs(module, s_inputs, precisions), fmt::format("B,1,U,U,{}", kPairWidth))},
       {"distogram", module.embedding(bins, "dist_bin_pairwise_embed", {kBins.count, kPairWidth})}});

  const Symbol mask = for_each_sample(module, net.input("token_pad_mask", f32, {"B", "U"}), "U");
  const Tracks last = pairformer_stack(module.child("pairformer_stack"), family.trunk, integer_of(params, "blocks"),
                                       {for_each_sample(module, s, fmt::format("U,{}", kSingleWidth)),
                                        module.reshaped(z, fmt::format("B * N,U,U,{}", kPairWidth))},
                                       mask, pair_mask_of(module, mask), precisions);
  net.output("next_s", last.s);
  net.output("next_z", last.z);
  net.output("distances", module.reshaped(distances, "B * N,U,U"));
  return net;
}

}  // namespace warpkiln::detail::models
