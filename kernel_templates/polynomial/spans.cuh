// Divides the rows between the kernels that skip the zeros of b and those that multiply by all of it.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln::dense {

/// The first and the last column of a row of b that are not zero.
struct Span {
  int first = 0;
  int last = 0;

  /// `spans` is what `nonzero_spans` made of b.
  static WARPKILN_INLINE Span of(const int* spans, i64 rows, i64 row) { return {spans[row], spans[rows + row]}; }

  /// A one-hot row never is.
  WARPKILN_INLINE bool is_dense() const {
    constexpr int kWidestSparse = 4;
    return last - first >= kWidestSparse;
  }
};

WARPKILN_INLINE bool is_dense_row(const int* spans, i64 rows, i64 row) { return Span::of(spans, rows, row).is_dense(); }

}  // namespace warpkiln::dense
