// What the two kernels for dense products share: the tables that describe the work, and the multiplication.
//
//   out[row, n] = the sum over terms, v and k of (the sum over paths of coefficient a[row, k] b[row, v]) weight[k, v,
//   n]
#pragma once

#include "device/gemm/warp_multiply.cuh"

namespace warpkiln::dense {

/// Some columns of one segment of out.
struct Columns {
  int offset, stride, count, first, first_term, end_term;
};
struct Term {
  int depth, copies, offset, depth_step, copy_step, column_step, first_path, end_path;
};
struct Path {
  MATH coefficient;
  int a_offset, a_stride, b_offset, b_stride;
};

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

// It has the arrays kTiles, kTerms and kPaths.
#include "generated/dense_product.cuh"
