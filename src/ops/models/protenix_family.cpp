#include "ops/models/family.hpp"

namespace warpkiln::detail::models {
namespace {

/// Nearly all of Protenix's linear layers are named in this way.
std::string unbiased(const char* name) { return std::string("linear_no_bias_") + name; }

TrunkLayout protenix_trunk() {
  return {.blocks = "blocks",
          .transition = {"layernorm1", unbiased("a"), unbiased("b"), "linear_no_bias"},
          .multiply = openfold3_family().trunk.multiply,
          .triangle_bias = "linear",
          .pair_track = {"", "pair_transition"},
          .single_norm = "attention_pair_bias.layernorm_a",
          .single_bias = {"attention_pair_bias.layernorm_z", "attention_pair_bias.linear_nobias_z"},
          .single_attention = "attention_pair_bias.attention.linear_",
          .single_transition = "single_transition"};
}

MsaLayout protenix_msa() {
  return {.rows = unbiased("m"),
          .query = unbiased("s"),
          .averaging = {"msa_stack.msa_pair_weighted_averaging", "layernorm_m", "layernorm_z", unbiased("mv"),
                        unbiased("mg"), unbiased("z"), unbiased("out"), 8},
          .transition = "msa_stack.transition_m",
          .outer = {"outer_product_mean_msa", "layer_norm", "linear_1", "linear_2", "linear_out", "openfold"},
          .starts_with_outer = true,
          .pair_track = {"pair_stack.", "pair_transition"}};
}

ConditioningLayout protenix_conditioning() {
  return {.pairs = {"layernorm_z", unbiased("z")},
          .pair_transitions = {"transition_z1", "transition_z2"},
          .encoder = "atom_attention_encoder",
          .atoms = {{unbiased("ref_pos"), {{"ref_pos", 3}}},
                    {unbiased("ref_charge"), {{"ref_charge"}}},
                    {unbiased("f"), {{"ref_mask"}, {"ref_element", 128}, {"ref_atom_name_chars", 256}}}},
          .squashes_charge = true,
          .masks_atoms = true,
          .conditions_queries = true,
          .from_single = {"layernorm_s", unbiased("s")},
          .from_pairs = {"layernorm_z", unbiased("z")},
          .offset_formula = "i - j",
          .offset = unbiased("d"),
          .distance = unbiased("invd"),
          .same_space = unbiased("v"),
          .query = unbiased("cl"),
          .key = unbiased("cm"),
          .pair_mlp = "small_mlp",
          .bias = {"attention_pair_bias.layernorm_z", "attention_pair_bias.linear_nobias_z"}};
}

DiffusionLayout protenix_diffusion() {
  const std::string single = "diffusion_conditioning.";
  const std::string encoder = "atom_attention_encoder.";
  const std::string decoder = "atom_attention_decoder.";
  const std::string atoms = "atom_transformer.diffusion_transformer";
  const std::string transition = "conditioned_transition_block.";
  return {.given = DiffusionLayout::Given::conditioned_pairs,
          .single = {single + "layernorm_s", single + unbiased("s")},
          .fourier = {single + "fourier_embedding.w", single + "fourier_embedding.b"},
          .noise = {single + "layernorm_n", single + unbiased("n")},
          .single_transitions = {single + "transition_s1", single + "transition_s2"},
          .positions = encoder + unbiased("r"),
          .to_tokens = encoder + unbiased("q"),
          .from_single = {"layernorm_s", unbiased("s")},
          .to_atoms = {"layernorm_a", decoder + unbiased("a")},
          .to_positions = {decoder + "layernorm_q", decoder + unbiased("out")},
          .stacks = {encoder + atoms, "diffusion_transformer", decoder + atoms},
          .query_norm = "attention_pair_bias.layernorm_a",
          .atom_norms = "attention_pair_bias.layernorm_a,attention_pair_bias.layernorm_kv",
          .transition_norm = transition + "adaln",
          .key_norm = "chained",
          .adaptive_norm = {"layernorm_s", "linear_s", "linear_nobias_s"},
          .attention = "attention_pair_bias.attention.linear_",
          .attention_gate = "attention_pair_bias.linear_a_last",
          .transition_gate = transition + "linear_s",
          .transition = {transition + "linear_nobias_a1", transition + "linear_nobias_a2", "",
                         transition + "linear_nobias_b"},
          .masks_positions = true};
}

}  // namespace

Family protenix_family() {
  return {.trunk = protenix_trunk(),
          .msa = protenix_msa(),
          .templates = {.pairs = {"layernorm_z", unbiased("z")},
                        .features = {unbiased("a")},
                        .stack = "pairformer_stack",
                        .pair_track = {"", "pair_transition"},
                        .widths = {kTemplateWidth, kPairWidth, 32, 2 * kTemplateWidth},
                        .out = {"layernorm_v", unbiased("u")}},
          .conditioning = protenix_conditioning(),
          .diffusion = protenix_diffusion()};
}

}  // namespace warpkiln::detail::models
