// What modulate_rows and its backward share.
#pragma once

#include "common/samples.cuh"
#include "diffusion/matrix_rows.cuh"

using namespace warpkiln;
using Rows = MatrixRows<T, C, LANES, THREADS>;

/// What a scale multiplies by, and the derivative of that.
WARPKILN_INLINE float2 factor_and_slope(float scale) {
  if constexpr (FACTOR == FACTOR_sigmoid) {
    const auto [open, shut] = sigmoid_and_complement(scale);
    return {open, open * shut};
  } else {
    return {FACTOR == FACTOR_one_plus ? 1 + scale : scale, 1};
  }
}
