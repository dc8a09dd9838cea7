// A norm of rows that are too wide for registers, as a prologue of the GEMM core. Each tile of columns repeats it, so
// it pays only where there are few of them.
#pragma once

#include "device/band/band.cuh"

namespace warpkiln {

template <class T, class Parameter, int WIDTH, NormKind KIND, bool WEIGHTED, bool SHIFTED>
struct NormPrologue {
  const T* x;
  i64 stride;
  const Parameter* weight;
  const Parameter* bias;
  float eps;

  struct Row {
    float mean;
    float scale;
  };

  /// A quad reads the row while its first chunks are on their way. The sums are about its first element, which is
  /// within sqrt(`WIDTH`) deviations of the mean, so little cancels.
  WARPKILN_INLINE Row row(int /*batch*/, int m) const {
    for (int k = lane_id() * 128 / sizeof(Parameter); k < WIDTH; k += 32 * 128 / sizeof(Parameter)) {
      if (WEIGHTED) prefetch_to_l1(weight + k);
      if (SHIFTED) prefetch_to_l1(bias + k);
    }
    const T* const own = x + m * stride;
    const float pivot = KIND == NormKind::layer ? float(own[0]) : 0.0F;
    float sum = 0;
    float squares = 0;
#pragma unroll 24
    for (int group = 0; group < ceil_div(WIDTH, kGroupColumns<T>); ++group) {
      if (WIDTH % kGroupColumns<T> != 0 && piece_column<T>(group) >= WIDTH) continue;
      const auto piece = Piece<T>::load(own + piece_column<T>(group));
#pragma unroll
      for (int index = 0; index < Piece<T>::kSize; ++index) {
        sum += piece[index] - pivot;
        squares = fmaf(piece[index] - pivot, piece[index] - pivot, squares);
      }
    }
    const float offset = KIND == NormKind::layer ? quad_sum(sum) / WIDTH : 0.0F;
    return {pivot + offset, rsqrtf(fmaxf(quad_sum(squares) / WIDTH - offset * offset, 0) + eps)};
  }

  WARPKILN_INLINE float operator()(float a, Row row, int k) const {
    return fmaf((a - row.mean) * row.scale, WEIGHTED ? float(weight[k]) : 1.0F, SHIFTED ? float(bias[k]) : 0.0F);
  }
};

}  // namespace warpkiln
