// The tables that describe the work of the two kernels for the gradients of shared weights.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln::dense {

/// One segment of the weights, as [height, copies, width].
struct Matrix {
  int first_tile, end_tile, offset, stride, height, copies, width, first_path, end_path;
};
struct Strided {
  int offset, stride;
};
struct OuterPath {
  MATH coefficient;
  Strided left, b, right;
};

}  // namespace warpkiln::dense

// It has the arrays kMatrices and kPaths.
#include "generated/outer_product.cuh"

namespace warpkiln::dense {

/// The matrix that has this tile.
WARPKILN_INLINE const Matrix& matrix_of(int tile) {
  int found = 0;
  while (tile >= kMatrices[found].end_tile) ++found;
  return kMatrices[found];
}

}  // namespace warpkiln::dense
