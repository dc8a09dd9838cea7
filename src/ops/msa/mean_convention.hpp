#pragma once

#include "plan/op_definition.hpp"

namespace warpkiln::detail {

/// How `outer_product_mean` makes a mean of n sequences: it divides by max(n + addend, least).
struct MeanConvention {
  double addend;
  double least;
  bool divides_bias;

  static MeanConvention of(const Params& statics) {
    return text_of(statics, "convention") == "boltz" ? MeanConvention{0, 1, false} : MeanConvention{1e-3, 0, true};
  }
};

}  // namespace warpkiln::detail
