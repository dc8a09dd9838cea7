#include "base/fail.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/layers/params.hpp"
#include "ops/models/joined_layers.hpp"
#include "ops/models/networks.hpp"
#include "ops/models/trunk_layers.hpp"

namespace warpkiln::detail::models {
namespace {

constexpr std::int64_t kMsaWidth = 64;

/// The linear layer on one-hot residues is a look-up here, so that the one-hot rows are never made.
Symbol embed_msa(const LayerBuilder& module, const Family& family, const Params& params) {
  Network& net = module.net();
  Strings features{"has_deletion", "deletion_value"};
  if (flag_of(params, "paired_feature")) features.emplace_back("msa_paired");
  const Symbol table =
      module.transposed_weight(family.msa.rows, {kMsaWidth, family.residue_types + std::ssize(features)});
  const Symbol residues = net.add("relative_position", {{"bucket", net.input("msa", i64, {"B", "S", "U"})},
                                                        {"table", module.slice(table, 0, 0, family.residue_types)}});
  const Symbol query =
      joined_linear(module, {{net.input("s_inputs", f32, {"B", "U", family.input_width}), family.input_width}},
                    family.msa.query, kMsaWidth, Precisions::of(params).single);
  Symbols tensors{{"residues", residues}, {"query", module.reshaped(query, fmt::format("B,1,U,{}", kMsaWidth))}};
  std::string sum = "residues + query";
  std::int64_t row = family.residue_types;
  for (const std::string& feature : features) {
    tensors[feature] = module.reshaped(net.input(feature, f32, {"B", "S", "U"}), "B,S,U,1");
    tensors["w_" + feature] = module.select(table, 0, row++);
    sum += fmt::format(" + {0} * w_{0}", feature);
  }
  return module.formula(sum, tensors);
}

Symbol update_msa(const LayerBuilder& block, const Family& family, const Symbols& tensors,
                  const std::string& precision) {
  constexpr std::int64_t kHeads = 8;
  const auto& names = family.msa.averaging;
  const std::int64_t channels = kHeads * names.head_width;
  const Symbol averaged = block.add("pair_weighted_averaging", names.path, tensors,
                                    {{"m_norm_weight", names.m_norm + ".weight", {kMsaWidth}},
                                     {"m_norm_bias", names.m_norm + ".bias", {kMsaWidth}},
                                     {"z_norm_weight", names.z_norm + ".weight", {kPairWidth}},
                                     {"z_norm_bias", names.z_norm + ".bias", {kPairWidth}},
                                     {"w_v", names.v + ".weight", {channels, kMsaWidth}},
                                     {"w_g", names.g + ".weight", {channels, kMsaWidth}},
                                     {"w_z", names.z + ".weight", {kHeads, kPairWidth}},
                                     {"w_o", names.out + ".weight", {kMsaWidth, channels}}},
                                    {{"residual", true}, {"precision", precision}});
  Symbol m = transition(block, family.trunk, family.msa.transition, averaged, kMsaWidth, 4 * kMsaWidth, precision);
  if (!family.msa.masks_transition) return m;
  // Unlike padding, a masked residue is read by the next averaging.
  return block.formula("where(mask, m, before)",
                       {{"mask", block.reshaped("msa_mask", "B,S,U,1")}, {"m", m}, {"before", averaged}});
}

Symbol add_outer_product_mean(const LayerBuilder& block, const MsaLayout& layout, const Symbol& m, const Symbol& z,
                              const std::string& precision) {
  constexpr std::int64_t kHidden = 32;
  const auto& names = layout.outer;
  const Symbol update = block.add("outer_product_mean", names.path, {{"m", m}, {"mask", "msa_mask"}},
                                  {{"norm_weight", names.norm + ".weight", {kMsaWidth}},
                                   {"norm_bias", names.norm + ".bias", {kMsaWidth}},
                                   {"w_a", names.a + ".weight", {kHidden, kMsaWidth}},
                                   {"w_b", names.b + ".weight", {kHidden, kMsaWidth}},
                                   {"w_o", names.out + ".weight", {kPairWidth, kHidden * kHidden}},
                                   {"b_o", names.out + ".bias", {kPairWidth}}},
                                  {{"precision", precision}, {"convention", names.convention}});
  return block.formula("z + update", {{"z", z}, {"update", update}});
}

}  // namespace

Schema msa_schema(const Family& family) {
  std::vector<ParamSpec> own{count_param("blocks", "In the stack", 4, 1024)};
  if (!family.msa.rows.empty())
    own.emplace_back(flag("paired_feature", "The embedding reads msa_paired")).fallback = family.msa.has_paired_feature;
  return pair_schema(family, std::move(own));
}

Network msa_network(const Family& family, const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const MsaLayout& layout = family.msa;
  const std::string precision = Precisions::of(params).pair;
  net.size("S", 1024);
  Symbol z = net.input("z", f32, {"B", "U", "U", kPairWidth});
  const bool is_embedded = layout.rows.empty();
  Symbol m = is_embedded ? net.input("m", f32, {"B", "S", "U", kMsaWidth}) : embed_msa(module, family, params);
  net.input("msa_mask", f32, {"B", "S", "U"});
  const Symbol pair_mask = is_embedded ? net.input("pair_mask", f32, {"B", "U", "U"})
                                       : pair_mask_of(module, net.input("token_pad_mask", f32, {"B", "U"}));
  const std::int64_t blocks = integer_of(params, "blocks");
  for (std::int64_t index = 0; index < blocks; ++index) {
    const LayerBuilder block = module.child(fmt::format("{}.{}", family.trunk.blocks, index));
    if (layout.starts_with_outer) z = add_outer_product_mean(block, layout, m, z, precision);
    if (!layout.starts_with_outer || index + 1 < blocks)
      m = update_msa(block, family, {{"m", m}, {"z", z}, {"mask", pair_mask}}, precision);
    if (!layout.starts_with_outer) z = add_outer_product_mean(block, layout, m, z, precision);
    z = pair_block(block, family.trunk, layout.pair_track, z, pair_mask, precision);
  }
  net.output("next_z", z);
  return net;
}

}  // namespace warpkiln::detail::models
