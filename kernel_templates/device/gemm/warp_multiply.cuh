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

template <bool TRANSPOSED, class OperandTile>
WARPKILN_INLINE float4 read_four_deep(OperandTile tile, int row, int k) {
  if constexpr (!TRANSPOSED) return shared_at<float4>(tile.at(row, k));
  const auto read = [&](int offset) { return shared_at<float>(tile.at(k + offset, row)); };
  return {read(0), read(1), read(2), read(3)};
}

/// The same for an even `row` and the next.
template <bool TRANSPOSED, class OperandTile>
WARPKILN_INLINE void read_pair_four_deep(float4 (&pair)[2], OperandTile tile, int row, int k) {
  if constexpr (TRANSPOSED) {
    const auto read = [&](int offset) { return shared_at<float2>(tile.at(k + offset, row)); };
    const float2 deep[4] = {read(0), read(1), read(2), read(3)};
    pair[0] = {deep[0].x, deep[1].x, deep[2].x, deep[3].x};
    pair[1] = {deep[0].y, deep[1].y, deep[2].y, deep[3].y};
  } else {
    pair[0] = read_four_deep<false>(tile, row, k);
    pair[1] = read_four_deep<false>(tile, row + 1, k);
  }
}

/// For `ieee`. The sums keep the layout of the matrix instructions, so epilogues need not know.
template <class G, int BANDS, int COUNT, class A, class B, class Prologue>
WARPKILN_INLINE void multiply_with_fma(float (&sums)[BANDS][G::kProducts][COUNT], A a_tiles, B b_tiles, WarpChunk at,
                                       const Prologue& prologue, const LaneRows<Prologue> (&lanes)[BANDS]) {
  constexpr int kUnrolled = BANDS > 2 ? 1 : 2;
#pragma unroll kUnrolled
  for (int k = 0; k < G::kChunkDepth; k += 4) {
    float4 a[2 * BANDS];
#pragma unroll
    for (int product = 0; product < G::kProducts; ++product) {
#pragma unroll
      for (int row = 0; row < 2 * BANDS && product < G::kInputs; ++row) {
        const auto prepared = [&](float value, int offset) {
          const int whole_k = at.first_k + k + offset;
          if (is_same<Prologue, NoPrologue> || whole_k >= at.depth) return value;
          return prologue(value, lanes[row / 2].rows[row % 2], whole_k);
        };
        const float4 raw = read_four_deep<G::kTransposedA>(a_tiles[product], at.row + 8 * row + lane_id() / 4, k);
        a[row] = {prepared(raw.x, 0), prepared(raw.y, 1), prepared(raw.z, 2), prepared(raw.w, 3)};
      }
#pragma unroll
      for (int first = 0; first < COUNT; first += 4) {
        float4 pair[2];
        read_pair_four_deep<G::kTransposedB>(pair, b_tiles[product], at.column + 2 * first + 2 * (lane_id() % 4), k);
#pragma unroll
        for (int each = 0; each < 4 * BANDS; ++each) {
          const float4& left = a[each / 2];
          const float4& right = pair[each % 2];
          float& sum = sums[each / 4][product][first + each % 4];
          sum = fmaf(left.w, right.w, fmaf(left.z, right.z, fmaf(left.y, right.y, fmaf(left.x, right.x, sum))));
        }
      }
    }
  }
}

}  // namespace warpkiln
