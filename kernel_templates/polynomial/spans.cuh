// Divides the rows between the kernels that skip the zeros of b and those that multiply by all of it.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln::dense {

/// `spans` is what `nonzero_spans` made of b. A one-hot row is never dense.
WARPKILN_INLINE bool is_dense_row(const int* spans, i64 rows, i64 row) {
  constexpr int kWidestSparse = 4;
  return spans[rows + row] - spans[row] >= kWidestSparse;
}

}  // namespace warpkiln::dense
