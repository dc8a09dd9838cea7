#pragma once

#include <cstdint>
#include <string>
#include <vector>

/// How each model of AlphaFold 3's family names its layers, and where it departs from the others.
namespace warpkiln::detail::models {

inline constexpr std::int64_t kSingleWidth = 384;
inline constexpr std::int64_t kPairWidth = 128;
inline constexpr std::int64_t kTemplateWidth = 64;
inline constexpr std::int64_t kTokenWidth = 768;
inline constexpr std::int64_t kTokenHeads = 16;
inline constexpr std::int64_t kFourierWidth = 256;
inline constexpr std::int64_t kAtomWidth = 128;
inline constexpr std::int64_t kAtomHeads = 4;
inline constexpr std::int64_t kAtomQueries = 32;
inline constexpr std::int64_t kAtomKeys = 128;

/// A layer norm, and the linear layer that reads it.
struct Projection {
  std::string norm, linear;
};

struct PairWidths {
  std::int64_t pairs = kPairWidth, multiply = kPairWidth, head = 32, transition = 4 * kPairWidth;
};

/// Where the layers of a pair track lie within their block.
struct PairTrack {
  std::string path, transition;
};

struct TrunkLayout {
  std::string blocks;  // The list of any stack's blocks.
  struct {
    std::string norm, a, b, out;
  } transition;
  struct {
    std::string norm_in, p_in, g_in, norm_out, p_out, g_out;  // Braces join the layers of a and b.
  } multiply;
  std::string triangle_bias;
  bool shares_bias_order = false;  // The ending node reads its bias as the starting node does, with no transpose.
  PairTrack pair_track;
  std::string single_norm;
  Projection single_bias;
  std::string single_attention;  // Stands before q, k, v, g and o.
  std::string single_transition;
};

struct MsaLayout {
  std::string rows{}, query{};  // The layers that embed the MSA. If they are empty, the module is given the embedding.
  bool has_paired_feature = false;
  struct {
    std::string path, m_norm, z_norm, v, g, z, out;
    std::int64_t head_width = 0;
  } averaging;
  std::string transition;
  struct {
    std::string path, norm, a, b, out, convention;
  } outer;
  bool starts_with_outer = false;  // Then the last block has no use for an update of the MSA.
  PairTrack pair_track;
  bool masks_transition = false;
};

struct TemplateLayout {
  Projection pairs;
  /// One layer for all features of a pair, or one for each in the same order. If there are several, the distogram and
  /// the masks are made from features of single residues.
  std::vector<std::string> features{};
  std::string stack;
  PairTrack pair_track;
  PairWidths widths;
  Projection out;
};

/// Something of each of the denoiser's three transformers.
struct OfStacks {
  std::string encoder, tokens, decoder;
};

struct AtomFeature {
  std::string name;
  std::int64_t width = 1;
};

struct ConditioningLayout {
  Projection pairs;
  std::int64_t relative_width = kPairWidth;  // Of the relative positions that are joined to z.
  std::vector<std::string> pair_transitions;

  struct Embedding {
    std::string layer;
    std::vector<AtomFeature> features;
    bool biased = false;
  };
  std::string encoder;  // The paths from here to `pair_mlp` lie within it.
  std::vector<Embedding> atoms;
  bool squashes_charge = false;  // With arsinh.
  bool masks_atoms = false;      // By `ref_mask`.
  bool conditions_queries = false;
  Projection from_single, from_pairs;
  std::string offset_formula;  // Of the query i and the key j.
  std::string offset, distance, same_space, query, key, pair_mlp;

  OfStacks bias_lists{};  // If they are empty, each block of a stack holds its own bias.
  Projection bias;
  bool shares_bias_norm = false;  // The norm then belongs to the stack, and not to each block.
};

struct DiffusionLayout {
  /// What a sampler is given, and so need not make.
  enum class Given : std::uint8_t { trunk, conditioned_pairs, all_conditions };

  std::string module{};  // The denoiser, within the module that samples. The other paths lie within it.
  Given given = Given::trunk;
  bool has_norm_offsets = false;  // Of the norms outside transitions, here and in the conditioning.
  std::int64_t condition_width = kSingleWidth;
  Projection single;
  bool has_single_bias = false;
  struct Fourier {
    std::string w, b;
    bool is_linear_layer = false;
  } fourier;
  Projection noise;
  std::vector<std::string> single_transitions;
  std::string positions;
  std::int64_t position_features = 3;  // Those after the third are zero.
  std::string to_tokens;
  Projection from_single, to_atoms, to_positions;

  OfStacks stacks;
  std::string query_norm;
  std::string atom_norms{};  // Those of the atoms' queries and keys, with a comma between, unless `key_norm` is shared.
  std::string transition_norm;
  std::string key_norm = "shared", edges = "drop";  // As atom_transformer takes them.
  struct {
    std::string norm, scale, shift;
  } adaptive_norm;
  std::string attention;  // Stands before q, k, v, g and o.
  std::string attention_gate, transition_gate;
  struct {
    std::string a, b, third, out;  // If there is a third factor, `a` holds both halves of the SwiGLU.
  } transition;

  std::string token_accumulator{};  // Beside `module`.
  bool masks_positions = false;
  bool is_given_start = false;
};

/// Those of the model's own command line.
struct Settings {
  std::string pair_precision = "bf16";
  std::int64_t pairformer_blocks = 48;
  double gamma_0 = 0.8, gamma_min = 1, noise_scale = 1.003, step_scale = 1.5;
  bool aligns = false;
};

struct Family {
  std::int64_t residue_types = 32;
  std::int64_t input_width = 449;  // Of s_inputs.
  Settings settings{};
  TrunkLayout trunk;
  MsaLayout msa;
  TemplateLayout templates;
  ConditioningLayout conditioning;
  DiffusionLayout diffusion;
};

Family boltz1_family();
Family boltz2_family();
Family openfold3_family();
Family protenix_family();

}  // namespace warpkiln::detail::models
