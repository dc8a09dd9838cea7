// One warp's share of one chunk on the portable back end: `BANDS` bands of 16 rows by `COLUMNS` columns of each
// product.
#pragma once

#include "device/gemm/fragments.cuh"
#include "device/ptx/mma.cuh"

namespace warpkiln {

/// Where a warp's work lies in the block's tiles, and where the chunk lies in the depth.
struct WarpChunk {
  int row;
  int column;
  int first_k;
  int depth;
};

/// The matrix cores truncate as they accumulate. For fp32 accuracy each step starts from zero and is added here.
WARPKILN_INLINE void mma_tf32x3(float* sums, const Fragment& a, const Fragment& a_low, const u32* b, const u32* b_low) {
  float step[4] = {};
  mma<float>(step, a_low, b[0], b[1]);
  mma<float>(step, a, b_low[0], b_low[1]);
  mma<float>(step, a, b[0], b[1]);
#pragma unroll
  for (int index = 0; index < 4; ++index) sums[index] += step[index];
}

template <class G, int BANDS, int COUNT, class A, class B, class Prologue>
WARPKILN_INLINE void multiply_with_mma(float (&sums)[BANDS][G::kProducts][COUNT], A a_tiles, B b_tiles, WarpChunk at,
                                       const Prologue& prologue, const LaneRows<Prologue> (&lanes)[BANDS]) {
  constexpr bool kSplit = G::kPrecision == Precision::tf32x3;
#pragma unroll
  for (int step = 0; step < G::kChunkSteps; ++step) {
    Fragment a[BANDS];
    Fragment a_low[BANDS];
#pragma unroll
    for (int product = 0; product < G::kProducts; ++product) {
#pragma unroll
      for (int band = 0; band < BANDS && product < G::kInputs; ++band) {
        load_fragment<G::kTransposedA>(a[band], a_tiles[product], at.row + 16 * band, step);
        prepare_fragment<G>(a[band], prologue, lanes[band], at.first_k + step * G::kStepDepth, at.depth);
        if constexpr (kSplit) split_fragment(a[band], a_low[band]);
      }
#pragma unroll
      for (int first = 0; first < COUNT; first += 8) {
        Fragment b[2];
#pragma unroll
        for (int plane = 0; plane < G::kPlanes; ++plane) {
          load_fragment<G::kTransposedB, true>(b[plane], b_tiles[product * G::kPlanes + plane], at.column + 2 * first,
                                               step);
        }
        if constexpr (G::kRawB && kSplit) split_fragment(b[0], b[1]);
        if constexpr (G::kRawB && G::kPrecision == Precision::tf32) round_fragment(b[0]);
#pragma unroll
        for (int tile = 0; tile < 2 * BANDS; ++tile) {
          const int band = tile / 2;
          const int word = 2 * (tile % 2);
          float* target = &sums[band][product][first + 2 * word];
          if constexpr (kSplit) {
            mma_tf32x3(target, a[band], a_low[band], &b[0][word], &b[1][word]);
          } else {
            mma<typename G::Element>(target, a[band], b[0][word], b[0][word + 1]);
          }
        }
      }
    }
  }
}

}  // namespace warpkiln
