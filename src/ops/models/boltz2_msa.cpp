#include "base/fail.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/models/boltz2_trunk.hpp"
#include "ops/models/boltz_layers.hpp"

namespace warpkiln::detail::boltz {
namespace {

constexpr std::int64_t kMsaWidth = 64;

/// Boltz's linear layer on one-hot residues is a look-up here, so that the one-hot rows are never made.
Symbol embed_msa(const LayerBuilder& module, const std::string& precision) {
  Network& net = module.net();
  const Symbol table = module.transposed_weight("msa_proj", {kMsaWidth, kResidueTypes + 3});
  const Symbol residues = net.add("relative_position", {{"bucket", net.input("msa", i64, {"B", "S", "U"})},
                                                        {"table", module.slice(table, 0, 0, kResidueTypes)}});
  const Symbol query = module.linear(net.input("s_inputs", f32, {"B", "U", kSingleWidth}), "s_proj",
                                     {kMsaWidth, kSingleWidth}, precision);
  Symbols tensors{{"residues", residues}, {"query", module.reshaped(query, fmt::format("B,1,U,{}", kMsaWidth))}};
  std::string sum = "residues + query";
  std::int64_t row = kResidueTypes;
  for (const std::string feature : {"has_deletion", "deletion_value", "msa_paired"}) {
    tensors[feature] = module.reshaped(net.input(feature, f32, {"B", "S", "U"}), "B,S,U,1");
    tensors["w_" + feature] = module.select(table, 0, row++);
    sum += fmt::format(" + {0} * w_{0}", feature);
  }
  return module.formula(sum, tensors);
}

Symbol update_msa(const LayerBuilder& block, const Symbol& m, const Symbol& z, const Symbol& pair_mask,
                  const std::string& precision) {
  constexpr std::int64_t kHeads = 8;
  constexpr std::int64_t kHeadChannels = kHeads * 32;
  const Symbol averaged =
      block.add("pair_weighted_averaging", "pair_weighted_averaging", {{"m", m}, {"z", z}, {"mask", pair_mask}},
                {{"m_norm_weight", "norm_m.weight", {kMsaWidth}},
                 {"m_norm_bias", "norm_m.bias", {kMsaWidth}},
                 {"z_norm_weight", "norm_z.weight", {kPairWidth}},
                 {"z_norm_bias", "norm_z.bias", {kPairWidth}},
                 {"w_v", "proj_m.weight", {kHeadChannels, kMsaWidth}},
                 {"w_g", "proj_g.weight", {kHeadChannels, kMsaWidth}},
                 {"w_z", "proj_z.weight", {kHeads, kPairWidth}},
                 {"w_o", "proj_o.weight", {kMsaWidth, kHeadChannels}}},
                {{"residual", true}, {"precision", precision}});
  return transition(block, "msa_transition", averaged, kMsaWidth, 4 * kMsaWidth, precision);
}

Symbol outer_product_mean(const LayerBuilder& block, const Symbol& m, const std::string& precision) {
  constexpr std::int64_t kHidden = 32;
  return block.add("outer_product_mean", "outer_product_mean", {{"m", m}, {"mask", "msa_mask"}},
                   {{"norm_weight", "norm.weight", {kMsaWidth}},
                    {"norm_bias", "norm.bias", {kMsaWidth}},
                    {"w_a", "proj_a.weight", {kHidden, kMsaWidth}},
                    {"w_b", "proj_b.weight", {kHidden, kMsaWidth}},
                    {"w_o", "proj_o.weight", {kPairWidth, kHidden * kHidden}},
                    {"b_o", "proj_o.bias", {kPairWidth}}},
                   {{"precision", precision}});
}

}  // namespace

Schema msa_schema() { return pair_schema({count_param("blocks", "In the stack", 4, 1024)}); }

Network msa(const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const Precisions precisions(params);
  net.size("S", 1024);
  Symbol z = net.input("z", f32, {"B", "U", "U", kPairWidth});
  Symbol m = embed_msa(module, precisions.single);
  net.input("msa_mask", f32, {"B", "S", "U"});
  const Symbol pair_mask = pair_mask_of(module, net.input("token_pad_mask", f32, {"B", "U"}));
  for (std::int64_t index = 0; index < integer_of(params, "blocks"); ++index) {
    const LayerBuilder block = module.child(fmt::format("layers.{}", index));
    m = update_msa(block, m, z, pair_mask, precisions.pair);
    z = module.formula("z + update", {{"z", z}, {"update", outer_product_mean(block, m, precisions.pair)}});
    z = pair_block(block.child("pairformer_layer"), z, pair_mask, kPairWidth, precisions.pair);
  }
  net.output("next_z", z);
  return net;
}

}  // namespace warpkiln::detail::boltz
