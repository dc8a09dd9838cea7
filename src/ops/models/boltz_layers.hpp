#pragma once

#include "ops/models/layer_builder.hpp"

/// The layers that Boltz's modules share.
namespace warpkiln::detail::boltz {

using models::LayerBuilder;
using models::Shape;

inline constexpr std::int64_t kSingleWidth = 384;
inline constexpr std::int64_t kPairWidth = 128;
inline constexpr std::int64_t kTokenHeads = 16;
inline constexpr std::int64_t kAtomWidth = 128;
inline constexpr std::int64_t kAtomHeads = 4;
inline constexpr std::int64_t kAtomQueries = 32;
inline constexpr std::int64_t kAtomKeys = 128;
inline constexpr std::int64_t kResidueTypes = 33;

struct Precisions {
  explicit Precisions(const Params& params);

  /// Of what a layer in the precision `pair` gives when it adds no residual.
  DType pair_dtype() const;

  std::string pair;    // Where Boltz runs under autocast.
  std::string single;  // Where Boltz turns autocast off.
};

/// `own`, with the parameters of every network that works on pairs of tokens.
Schema pair_schema(std::vector<ParamSpec> own);
/// `token_layers` and `atom_layers`, which the sampler and its conditioning must agree on.
std::vector<ParamSpec> stack_depth_params();
/// Declares the sizes B and U.
LayerBuilder begin_module(Network& net, const Params& params);

/// With its residual, as the next two have theirs.
Symbol transition(const LayerBuilder& module, const std::string& layer, const Symbol& x, std::int64_t width,
                  std::int64_t hidden, const std::string& precision);
/// The pair track of a Pairformer block.
Symbol pair_block(const LayerBuilder& block, Symbol z, const Symbol& pair_mask, std::int64_t width,
                  const std::string& precision);

struct Tracks {
  Symbol s;
  Symbol z;
};

Tracks pairformer_stack(const LayerBuilder& module, std::int64_t blocks, Tracks tracks, const Symbol& mask,
                        const Symbol& pair_mask, const Precisions& precisions);

/// From [batch, U] to [batch, U, U].
Symbol pair_mask_of(const LayerBuilder& module, const Symbol& mask);
/// Between points that broadcast against each other. The last axis goes from 3 to 1.
Symbol distance(const LayerBuilder& module, const Symbol& from, const Symbol& to);

/// With evenly spaced edges. The first bin and the last are open.
struct DistanceBins {
  std::int64_t count;
  double first_edge;
  double last_edge;

  /// The number of edges that the tensor `distance` exceeds.
  std::string formula() const;
};

}  // namespace warpkiln::detail::boltz
