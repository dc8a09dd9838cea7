// One step of a matrix product on the matrix cores, at the accuracy of its type.
#pragma once

#include "device/gemm/warp_multiply.cuh"

namespace warpkiln::dense {

/// A lane's values of an operand, ready for the matrix instruction. Splitting f32 costs more than a product does, so a
/// kernel that uses a value many times prepares it once.
template <class T, int COUNT>
struct alignas(16) Prepared {
  T values[COUNT];

  WARPKILN_INLINE void set(int index, T value) { values[index] = value; }
};
template <int COUNT>
struct alignas(16) Prepared<float, COUNT> {
  u32 high[COUNT];
  u32 low[COUNT];

  WARPKILN_INLINE void set(int index, float value) {
    high[index] = __float_as_uint(round_to_tf32(value));
    low[index] = __float_as_uint(tf32_remainder(value));
  }
};

template <class T, int COUNT>
WARPKILN_INLINE Prepared<T, COUNT> prepare(const T (&values)[COUNT]) {
  Prepared<T, COUNT> prepared;
#pragma unroll
  for (int each = 0; each < COUNT; ++each) prepared.set(each, values[each]);
  return prepared;
}

/// sums[16 x 8] += a[16 x 8] b[8 x 8], as the TF32 instruction lays them out. Three such products have f32's accuracy.
WARPKILN_INLINE void add_product(float (&sums)[4], const Prepared<float, 4>& a, Prepared<float, 2> b) {
  mma_tf32x3(sums, a.high, a.low, b.high, b.low);
}

WARPKILN_INLINE void add_product(double (&sums)[4], const Prepared<double, 4>& a, Prepared<double, 2> b) {
#if __CUDA_ARCH__ >= 900 && !defined(WARPKILN_SM80_INSTRUCTIONS)
  // The smaller shape runs at half the rate there.
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a.values[0]), "d"(a.values[1]), "d"(a.values[2]), "d"(a.values[3]), "d"(b.values[0]), "d"(b.values[1]));
#else
#pragma unroll
  for (int each = 0; each < 4; ++each) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(sums[each % 2 * 2]), "+d"(sums[each % 2 * 2 + 1])
        : "d"(a.values[each]), "d"(b.values[each / 2]));
  }
#endif
}

template <class T>
WARPKILN_INLINE void add_product(T (&sums)[4], const T (&a)[4], const T (&b)[2]) {
  add_product(sums, prepare(a), prepare(b));
}

/// Where a tile of the right operand keeps a lane's two values in shared memory. With this order neither reading a tile
/// nor writing one `pair` of eight columns has bank conflicts.
WARPKILN_INLINE int place_in_tile(int pair, int column) { return 4 * column + (pair ^ column / 2); }
WARPKILN_INLINE int own_place_in_tile() { return place_in_tile(lane_id() % 4, lane_id() / 4); }

}  // namespace warpkiln::dense
