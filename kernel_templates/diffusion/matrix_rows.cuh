// The row core for plain matrices with aligned rows, of which a block takes one for each LANES threads.
#pragma once

#include "device/row_slab.cuh"

namespace warpkiln {

template <class T, int WIDTH, int LANES, int THREADS>
struct MatrixRows : RowSlab<T, WIDTH, LANES, THREADS / LANES, THREADS, true, true> {
  using Slab = RowSlab<T, WIDTH, LANES, THREADS / LANES, THREADS, true, true>;
  using Share = typename Slab::Share;
  using Matrix = typename Slab::template Tensor<false>;

  static WARPKILN_INLINE u32 own_row() { return blockIdx.x * (THREADS / LANES) + Slab::row_of(0); }

  /// Into L2, which makes it safe before the earlier kernels have ended.
  static WARPKILN_INLINE void prefetch(const T* matrix, u32 row, bool exists) {
    constexpr int kLine = 128 / sizeof(T);
#pragma unroll
    for (int first = 0; first < WIDTH; first += LANES * kLine) {
      const int column = first + threadIdx.x % LANES * kLine;
      if (exists && column < WIDTH) prefetch_to_l2(matrix + i64{row} * WIDTH + column);
    }
  }
  static WARPKILN_INLINE void read(Share& share, T* matrix, u32 row, bool exists, i64 stride = WIDTH) {
    Matrix{matrix, {0, 0, stride}}.read(share, {0, 0, row, exists}, 0);
  }
  static WARPKILN_INLINE void write(const Share& share, T* matrix, u32 row, bool exists, i64 stride = WIDTH) {
    Matrix{matrix, {0, 0, stride}}.write(share, {0, 0, row, exists}, 0, exists);
  }
};

}  // namespace warpkiln
