// One warp's quarter of a tile of 64 by 64 sums: three TF32 products for each one of f32, or the f64 instruction.
#pragma once

#include "device/gemm/warp_multiply.cuh"

namespace warpkiln::dense {

constexpr int kSide = 64;
constexpr int kChunk = 32;
// With these pitches, the lanes of a fragment read different banks.
constexpr int kChunkPitch = kChunk + 4;
constexpr int kSidePitch = kSide + 32 / sizeof(MATH);

/// A chunk of the weight lies in shared memory as it does in global memory.
WARPKILN_INLINE int weight_place(int k, int n) { return DEPTH_FIRST ? n * kChunkPitch + k : k * kSidePitch + n; }

/// It is two bands of 16 rows by four strips of 8 columns, each as the matrix instruction lays it out.
class WarpTile {
 public:
  static constexpr int kSums = 32;

  WARPKILN_INLINE MATH operator[](int each) const { return sums_[each / 16][each / 4 % 4][each % 4]; }
  WARPKILN_INLINE int row_of(int each) const { return first_row() + each / 16 * 16 + each / 2 % 2 * 8 + lane_id() / 4; }
  WARPKILN_INLINE int column_of(int each) const {
    return first_column() + each / 4 % 4 * 8 + lane_id() % 4 * 2 + each % 2;
  }

  WARPKILN_INLINE void multiply(const MATH* a, const MATH* weight, int columns) {
    if (first_column() >= columns) return;
    a += (first_row() + lane_id() / 4) * kChunkPitch + lane_id() % 4;
    weight += weight_place(lane_id() % 4, first_column() + lane_id() / 4);
#pragma unroll
    for (int k = 0; k < kChunk; k += 8) {
      MATH left[2][4];
#pragma unroll
      for (int each = 0; each < 8; ++each) {
        left[each / 4][each % 4] = a[(each / 4 * 16 + each % 2 * 8) * kChunkPitch + k + each / 2 % 2 * 4];
      }
#pragma unroll
      for (int strip = 0; strip < 4; ++strip) {
        const MATH right[2] = {weight[weight_place(k, 8 * strip)], weight[weight_place(k + 4, 8 * strip)]};
#pragma unroll
        for (int band = 0; band < 2; ++band) add_product(sums_[band][strip], left[band], right);
      }
    }
  }

 private:
  static WARPKILN_INLINE int first_row() { return threadIdx.x / 32 % 2 * 32; }
  static WARPKILN_INLINE int first_column() { return threadIdx.x / 64 * 32; }

  template <int COUNT>
  static WARPKILN_INLINE void split(const float (&values)[COUNT], u32 (&high)[COUNT], u32 (&low)[COUNT]) {
#pragma unroll
    for (int each = 0; each < COUNT; ++each) {
      high[each] = __float_as_uint(round_to_tf32(values[each]));
      low[each] = __float_as_uint(tf32_remainder(values[each]));
    }
  }

  static WARPKILN_INLINE void add_product(float (&sums)[4], const float (&a)[4], const float (&b)[2]) {
    u32 a_high[4], a_low[4], b_high[2], b_low[2];
    split(a, a_high, a_low);
    split(b, b_high, b_low);
    mma_tf32x3(sums, a_high, a_low, b_high, b_low);
  }

  static WARPKILN_INLINE void add_product(double (&sums)[4], const double (&a)[4], const double (&b)[2]) {
#pragma unroll
    for (int each = 0; each < 4; ++each) {
      asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
          : "+d"(sums[each % 2 * 2]), "+d"(sums[each % 2 * 2 + 1])
          : "d"(a[each]), "d"(b[each / 2]));
    }
  }

  MATH sums_[2][4][4] = {};
};

}  // namespace warpkiln::dense
