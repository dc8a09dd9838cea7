#pragma once

#include "ops/models/layer_builder.hpp"

namespace warpkiln::detail::models {

/// The layers `tri_att_start` and `tri_att_end` of a pair track, each with its residual.
Symbol attend_around_both_nodes(const LayerBuilder& track, const TrunkLayout& layout, const Symbol& z,
                                const Symbol& pair_mask, const PairWidths& widths, const std::string& precision);

}  // namespace warpkiln::detail::models
