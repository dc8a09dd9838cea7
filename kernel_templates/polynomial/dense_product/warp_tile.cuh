// One warp's quarter of a tile of 64 by 64 sums.
#pragma once

#include "polynomial/dense_terms.cuh"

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

  MATH sums_[2][4][4] = {};
};

}  // namespace warpkiln::dense
