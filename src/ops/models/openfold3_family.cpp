#include "ops/models/family.hpp"

namespace warpkiln::detail::models {
namespace {

TrunkLayout openfold3_trunk() {
  return {.blocks = "blocks",
          .transition = {"layer_norm", "swiglu.linear_a", "swiglu.linear_b", "linear_out"},
          .multiply = {"layer_norm_in", "linear_{a,b}_p", "linear_{a,b}_g", "layer_norm_out", "linear_z", "linear_g"},
          .triangle_bias = "linear_z",
          .shares_bias_order = true,
          .pair_track = {"pair_stack.", "pair_transition"},
          .single_norm = "attn_pair_bias.layer_norm_a",
          .single_bias = {"attn_pair_bias.layer_norm_z", "attn_pair_bias.linear_z"},
          .single_attention = "attn_pair_bias.mha.linear_",
          .single_transition = "single_transition"};
}

MsaLayout openfold3_msa() {
  return {
      .averaging = {"msa_att_row", "layer_norm_m", "layer_norm_z", "linear_v", "linear_g", "linear_z", "linear_o", 8},
      .transition = "msa_transition",
      .outer = {"outer_product_mean", "layer_norm", "linear_1", "linear_2", "linear_out", "openfold"},
      .starts_with_outer = true,
      .pair_track = {"pair_stack.", "pair_transition"},
      .masks_transition = true};
}

TemplateLayout openfold3_templates() {
  const std::string embedder = "template_pair_embedder.";
  TemplateLayout layout{.pairs = {embedder + "layer_norm_z", embedder + "linear_z"},
                        .stack = "template_pair_stack",
                        .pair_track = {"", "pair_transition"},
                        .widths = {kTemplateWidth, kTemplateWidth, 16, 2 * kTemplateWidth},
                        .out = {"template_pair_stack.layer_norm", "linear_t"}};
  for (const char* layer : {"dgram_linear", "pseudo_beta_mask_linear", "aatype_linear_2", "aatype_linear_1", "x_linear",
                            "y_linear", "z_linear", "backbone_mask_linear"})
    layout.features.push_back(embedder + layer);
  return layout;
}

ConditioningLayout openfold3_conditioning() {
  const std::string pairs = "diffusion_conditioning.";
  const std::string reference = "ref_atom_feature_embedder.linear_";
  const std::string trunk = "noisy_position_embedder.";
  return {.pairs = {pairs + "layer_norm_z", pairs + "linear_z"},
          .relative_width = 139,
          .pair_transitions = {pairs + "transition_z.0", pairs + "transition_z.1"},
          .encoder = "atom_attn_enc",
          .atoms = {{reference + "ref_pos", {{"ref_pos", 3}}},
                    {reference + "ref_charge", {{"ref_charge"}}},
                    {reference + "ref_mask", {{"ref_mask"}}},
                    {reference + "ref_element", {{"ref_element", 119}}},
                    {reference + "ref_atom_chars", {{"ref_atom_name_chars", 256}}}},
          .squashes_charge = true,
          .conditions_queries = true,
          .from_single = {trunk + "layer_norm_s", trunk + "linear_s"},
          .from_pairs = {trunk + "layer_norm_z", trunk + "linear_z"},
          .offset_formula = "i - j",
          .offset = reference + "ref_offset",
          .distance = reference + "inv_sq_dists",
          .same_space = reference + "valid_mask",
          .query = "linear_l",
          .key = "linear_m",
          .pair_mlp = "pair_mlp",
          .bias = {"layer_norm_z", "attention_pair_bias.linear_z"},
          .shares_bias_norm = true};
}

DiffusionLayout openfold3_diffusion() {
  const std::string single = "diffusion_conditioning.";
  const std::string transition = "conditioned_transition.";
  return {.module = "diffusion_module.",
          .single = {single + "layer_norm_s", single + "linear_s"},
          .fourier = {single + "fourier_emb.w", single + "fourier_emb.b"},
          .noise = {single + "layer_norm_n", single + "linear_n"},
          .single_transitions = {single + "transition_s.0", single + "transition_s.1"},
          .positions = "atom_attn_enc.noisy_position_embedder.linear_r",
          .to_tokens = "atom_attn_enc.linear_q.0",
          .from_single = {"layer_norm_s", "linear_s"},
          .to_atoms = {"layer_norm_a", "atom_attn_dec.linear_q_in"},
          .to_positions = {"atom_attn_dec.layer_norm", "atom_attn_dec.linear_q_out"},
          .stacks = {"atom_attn_enc.atom_transformer", "diffusion_transformer", "atom_attn_dec.atom_transformer"},
          .query_norm = "attention_pair_bias.layer_norm_a",
          .atom_norms = "attention_pair_bias.layer_norm_a_q,attention_pair_bias.layer_norm_a_k",
          .transition_norm = transition + "layer_norm",
          .key_norm = "separate",
          .edges = "shift",
          .adaptive_norm = {"layer_norm_s", "linear_g", "linear_s"},
          .attention = "attention_pair_bias.mha.linear_",
          .attention_gate = "attention_pair_bias.linear_ada_out",
          .transition_gate = transition + "linear_g",
          .transition = {transition + "swiglu.linear_a", transition + "swiglu.linear_b", "", transition + "linear_out"},
          .masks_positions = true,
          .is_given_start = true};
}

}  // namespace

Family openfold3_family() {
  return {.settings = {.pair_precision = "tf32"},
          .trunk = openfold3_trunk(),
          .msa = openfold3_msa(),
          .templates = openfold3_templates(),
          .conditioning = openfold3_conditioning(),
          .diffusion = openfold3_diffusion()};
}

}  // namespace warpkiln::detail::models
