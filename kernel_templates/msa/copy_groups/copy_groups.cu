// y = scale * x, for rows of GROUPS groups of WIDTH contiguous channels, with any other strides.
//
// A thread takes 16 bytes. Neighbours take one group of RUN rows, which are adjacent where y is laid out by group.
#include "device/piece.cuh"
#include "device/row_grid.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    copy_groups(T* y, i64 y_batch_stride, i64 y_outer_stride, i64 y_inner_stride, i64 y_group_stride, const T* x,
                i64 x_batch_stride, i64 x_outer_stride, i64 x_inner_stride, i64 x_group_stride, const float* scales,
                i64 scale_batch_stride, i64 scale_outer_stride, i64 scale_inner_stride, u32 rows, u32 outer,
                u32 inner) {
  follow_earlier_kernels();
  constexpr int kAcross = WIDTH / Piece<T>::kSize;
  u64 rest = u64{blockIdx.x} * THREADS + threadIdx.x;
  const u32 column = take_index(rest, kAcross) * Piece<T>::kSize;
  const u32 row_in_run = take_index(rest, RUN);
  const u32 group = take_index(rest, GROUPS);
  const GridPlace place = RowGrid{rows, outer, inner, outer, inner}.at(rest * RUN + row_in_run);
  if (!place.exists) return;

  auto piece = Piece<T>::load(x + place.offset({x_batch_stride, x_outer_stride, x_inner_stride}) +
                              group * x_group_stride + column);
  if constexpr (SCALED) {
    const float scale = scales[place.offset({scale_batch_stride, scale_outer_stride, scale_inner_stride})];
    piece = Piece<T>::of([&](int index) { return scale * piece[index]; });
  }
  piece.store(y + place.offset({y_batch_stride, y_outer_stride, y_inner_stride}) + group * y_group_stride + column);
}
