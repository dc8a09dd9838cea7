#pragma once

#include "ops/models/layer_builder.hpp"

/// The layers that the models' modules share.
namespace warpkiln::detail::models {

struct Precisions {
  static Precisions of(const Params& params);

  /// Of what a layer in the precision `pair` gives when it adds no residual.
  DType pair_dtype() const;

  std::string pair;    // Where the model runs under autocast.
  std::string single;  // Where it turns autocast off.
};

/// `own`, with the parameters of every network that works on pairs of tokens.
Schema pair_schema(const Family& family, std::vector<ParamSpec> own);
/// For a module that its model runs in f32, and so has no `pair_precision`.
Schema f32_schema(std::vector<ParamSpec> own);
/// `token_layers` and `atom_layers`, which the sampler and its conditioning must agree on.
std::vector<ParamSpec> stack_depth_params();
/// Declares the sizes B and U.
LayerBuilder begin_module(Network& net, const Params& params);

/// With its residual, as the next two have theirs.
Symbol transition(const LayerBuilder& module, const TrunkLayout& layout, const std::string& layer, const Symbol& x,
                  std::int64_t width, std::int64_t hidden, const std::string& precision);
/// The pair track of a Pairformer block.
Symbol pair_block(const LayerBuilder& block, const TrunkLayout& layout, const PairTrack& track, Symbol z,
                  const Symbol& pair_mask, const std::string& precision, const PairWidths& widths = {});

struct Tracks {
  Symbol s;
  Symbol z;
};

Tracks pairformer_stack(const LayerBuilder& module, const TrunkLayout& layout, std::int64_t blocks, Tracks tracks,
                        const Symbol& mask, const Symbol& pair_mask, const Precisions& precisions);

/// From [B, shape] to [B * N, shape].
Symbol for_each_sample(const LayerBuilder& module, const Symbol& x, const std::string& shape);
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

/// AlphaFold 3's 39 bins, after one for the distances below them.
inline constexpr DistanceBins kDistogramBins{40, 3.25, 50.75};

}  // namespace warpkiln::detail::models
