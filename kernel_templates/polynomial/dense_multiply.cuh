// One step of a matrix product on the matrix cores, at the accuracy of its type.
#pragma once

#include "device/gemm/warp_multiply.cuh"

namespace warpkiln::dense {

template <int COUNT>
WARPKILN_INLINE void split(const float (&values)[COUNT], u32 (&high)[COUNT], u32 (&low)[COUNT]) {
#pragma unroll
  for (int each = 0; each < COUNT; ++each) {
    high[each] = __float_as_uint(round_to_tf32(values[each]));
    low[each] = __float_as_uint(tf32_remainder(values[each]));
  }
}

/// sums[16 x 8] += a[16 x 8] b[8 x 8], as the TF32 instruction lays them out. Three such products have f32's accuracy.
WARPKILN_INLINE void add_product(float (&sums)[4], const float (&a)[4], const float (&b)[2]) {
  u32 a_high[4], a_low[4], b_high[2], b_low[2];
  split(a, a_high, a_low);
  split(b, b_high, b_low);
  mma_tf32x3(sums, a_high, a_low, b_high, b_low);
}

WARPKILN_INLINE void add_product(double (&sums)[4], const double (&a)[4], const double (&b)[2]) {
#pragma unroll
  for (int each = 0; each < 4; ++each) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(sums[each % 2 * 2]), "+d"(sums[each % 2 * 2 + 1])
        : "d"(a[each]), "d"(b[each / 2]));
  }
}

}  // namespace warpkiln::dense
