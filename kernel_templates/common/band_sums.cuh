// The gradients that are sums over all of a block's bands: those of biases, and of a norm's weight and bias.
#pragma once

#include "common/band_values.cuh"

template <class Term>
WARPKILN_INLINE ColumnSums sum_columns(Term term) {
  ColumnSums sums;
  sums.add(term);
  return sums;
}

/// Each warp's own sums for `VECTORS` vectors, `OFFSET` bytes into shared memory.
template <int VECTORS, int OFFSET>
struct BlockSums {
  static constexpr int kWarps = THREADS / 32;

  /// The block must synchronise before it adds.
  static WARPKILN_INLINE void clear() {
    for (int column = threadIdx.x; column < kWarps * VECTORS * PADDED_C; column += THREADS) at(0, 0, column) = 0;
  }

  static WARPKILN_INLINE void add(int vector, const ColumnSums& sums) {
#pragma unroll
    for (int own = 0; own < ColumnSums::kCount; ++own) {
      at(threadIdx.x / 32, vector, ColumnSums::first_column() + own) += sums.of[own];
    }
  }

  /// Into the block's row of `parts`. Synchronises the block.
  static WARPKILN_INLINE void store(float* parts) {
    __syncthreads();
    for (int place = threadIdx.x; place < VECTORS * C; place += THREADS) {
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) sum += at(warp, place / C, place % C);
      parts[blockIdx.x * VECTORS * C + place] = sum;
    }
  }

  /// Turns the `normalised` rows into the gradient of a layer norm's input, from `grads`, that of its output. The last
  /// two vectors are the norm's weight, `gain(at, column)`, and its bias.
  template <class Gain>
  static WARPKILN_INLINE void undo_norm(Values& normalised, float2 scale, Values& grads, Gain gain) {
    add(VECTORS - 2, sum_columns([&](int at) { return grads[at] * normalised[at]; }));
    add(VECTORS - 1, sum_columns([&](int at) { return grads[at]; }));
    for_each_value([&](int at, int, int column) { grads[at] *= gain(at, column); });
    const RowMeans mean([&](int at, int) { return grads[at]; });
    const RowMeans along([&](int at, int) { return grads[at] * normalised[at]; });
    for_each_value([&](int at, int half, int) {
      normalised[at] = (half == 0 ? scale.x : scale.y) * (grads[at] - mean.of[half] - normalised[at] * along.of[half]);
    });
  }

  /// The same from the norm's input in `values`, with its weight in the table of a `Band`.
  template <bool HAS_TABLE>
  static WARPKILN_INLINE void undo_norm(Values& values, LaneRowNumbers rows, float eps, Values& grads,
                                        NormTable table) {
    undo_norm(values, normalise_rows(values, rows, eps), grads, [&](int at, int /*column*/) {
      const int k = at / 4 * 8 + lane_id() % 4 * 2 + at % 2;
      return HAS_TABLE ? shared_at<float2>(table.address + k * sizeof(float2)).x : 1.0F;
    });
  }

 private:
  static WARPKILN_INLINE float& at(int warp, int vector, int column) {
    return shared_at<float>(shared_base() + OFFSET + 4 * ((warp * VECTORS + vector) * PADDED_C + column));
  }
};
