#include "ops/models/family.hpp"

namespace warpkiln::detail::models {
namespace {

TrunkLayout boltz_trunk() {
  return {.blocks = "layers",
          .transition = {"norm", "fc1", "fc2", "fc3"},
          .multiply = {"norm_in", "p_in", "g_in", "norm_out", "p_out", "g_out"},
          .triangle_bias = "linear",
          .pair_track = {"", "transition_z"},
          .single_norm = "pre_norm_s",
          .single_bias = {"attention.proj_z.0", "attention.proj_z.1"},
          .single_attention = "attention.proj_",
          .single_transition = "transition_s"};
}

MsaLayout boltz_msa() {
  return {.rows = "msa_proj",
          .query = "s_proj",
          .has_paired_feature = true,
          .averaging = {"pair_weighted_averaging", "norm_m", "norm_z", "proj_m", "proj_g", "proj_z", "proj_o", 32},
          .transition = "msa_transition",
          .outer = {"outer_product_mean", "norm", "proj_a", "proj_b", "proj_o", "boltz"},
          .pair_track = {"pairformer_layer.", "transition_z"}};
}

ConditioningLayout boltz_conditioning() {
  const std::string pairs = "pairwise_conditioner.";
  return {.pairs = {pairs + "dim_pairwise_init_proj.0", pairs + "dim_pairwise_init_proj.1"},
          .pair_transitions = {pairs + "transitions.0", pairs + "transitions.1"},
          .encoder = "atom_encoder",
          .atoms = {{"embed_atom_features",
                     {{"ref_pos", 3}, {"ref_charge"}, {"ref_element", 128}, {"ref_atom_name_chars", 256}},
                     true}},
          .from_single = {"s_to_c_trans.0", "s_to_c_trans.1"},
          .from_pairs = {"z_to_p_trans.0", "z_to_p_trans.1"},
          .offset_formula = "j - i",
          .offset = "embed_atompair_ref_pos",
          .distance = "embed_atompair_ref_dist",
          .same_space = "embed_atompair_mask",
          .query = "c_to_p_trans_q.1",
          .key = "c_to_p_trans_k.1",
          .pair_mlp = "p_mlp",
          .bias_lists = {"atom_enc_proj_z", "token_trans_proj_z", "atom_dec_proj_z"},
          .bias = {"0", "1"}};
}

DiffusionLayout boltz_diffusion() {
  const std::string single = "single_conditioner.";
  const std::string encoder = "atom_attention_encoder.";
  const std::string decoder = "atom_attention_decoder.";
  return {.module = "score_model.",
          .given = DiffusionLayout::Given::all_conditions,
          .has_norm_offsets = true,
          .condition_width = kTokenWidth,
          .single = {single + "norm_single", single + "single_embed"},
          .has_single_bias = true,
          .fourier = {single + "fourier_embed.proj.weight", single + "fourier_embed.proj.bias", true},
          .noise = {single + "norm_fourier", single + "fourier_to_single"},
          .single_transitions = {single + "transitions.0", single + "transitions.1"},
          .positions = encoder + "r_to_q_trans",
          .to_tokens = encoder + "atom_to_token_trans.0",
          .from_single = {"s_to_a_linear.0", "s_to_a_linear.1"},
          .to_atoms = {"a_norm", decoder + "a_to_q_trans"},
          .to_positions = {decoder + "atom_feat_to_atom_pos_update.0", decoder + "atom_feat_to_atom_pos_update.1"},
          .stacks = {encoder + "atom_encoder.diffusion_transformer", "token_transformer",
                     decoder + "atom_decoder.diffusion_transformer"},
          .query_norm = "adaln",
          .transition_norm = "transition.adaln",
          .adaptive_norm = {"s_norm", "s_scale", "s_bias"},
          .attention = "pair_bias_attn.proj_",
          .attention_gate = "output_projection.0",
          .transition_gate = "transition.output_projection.0",
          .transition = {"transition.swish_gate.0", "", "transition.a_to_b", "transition.b_to_a"}};
}

}  // namespace

Family boltz2_family() {
  return {.residue_types = 33,
          .input_width = kSingleWidth,
          .settings = {.pairformer_blocks = 64, .aligns = true},
          .trunk = boltz_trunk(),
          .msa = boltz_msa(),
          .templates = {.pairs = {"z_norm", "z_proj"},
                        .features = {"a_proj"},
                        .stack = "pairformer",
                        .pair_track = {"", "transition_z"},
                        .widths = {kTemplateWidth, kTemplateWidth, 32, 4 * kTemplateWidth},
                        .out = {"v_norm", "u_proj"}},
          .conditioning = boltz_conditioning(),
          .diffusion = boltz_diffusion()};
}

Family boltz1_family() {
  Family family = boltz2_family();
  family.input_width = 455;
  family.settings = {.pair_precision = "tf32",
                     .gamma_0 = 0.605,
                     .gamma_min = 1.107,
                     .noise_scale = 0.901,
                     .step_scale = 1.638,
                     .aligns = true};
  family.trunk.single_norm = "attention.norm_s";
  family.msa.has_paired_feature = false;
  family.msa.pair_track = {"", "z_transition"};

  ConditioningLayout& conditioning = family.conditioning;
  conditioning.encoder = "atom_attention_encoder";
  ConditioningLayout::Embedding& atoms = conditioning.atoms.front();
  atoms.features.insert(atoms.features.begin() + 2, {"atom_pad_mask"});
  atoms.biased = false;
  conditioning.bias_lists = {};
  conditioning.bias = {"pair_bias_attn.proj_z.0", "pair_bias_attn.proj_z.1"};

  family.diffusion.given = DiffusionLayout::Given::trunk;
  family.diffusion.position_features = 10;
  family.diffusion.token_accumulator = "out_token_feat_update";
  return family;
}

}  // namespace warpkiln::detail::models
