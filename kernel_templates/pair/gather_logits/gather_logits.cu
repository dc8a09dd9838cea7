// The gradient of a pair bias's projection: the sum of `parts` tensors [layer, batch, head, u, v], and of one more if
// it is given. With ROWS it is written as [batch, u, v, column], padded with zeros; otherwise as [batch, column, u, v].
// A thread takes 16 bytes' worth of columns of one pair.
#include "device/launch_order.cuh"
#include "device/piece.cuh"
#include "device/row_grid.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    gather_logits(T* out, i64 out_batch_stride, i64 out_outer_stride, i64 out_inner_stride, i64 out_column_stride,
                  const SOURCE_T* source, i64 part_stride, i64 layer_stride, i64 head_stride, i64 batch_stride,
                  i64 outer_stride, i64 inner_stride, const T* extra, i64 extra_layer_stride, i64 extra_head_stride,
                  i64 extra_batch_stride, i64 extra_outer_stride, i64 extra_inner_stride, int parts, int heads,
                  int columns, u32 rows, u32 outer, u32 inner, u32 independent) {
  const InTurn in_turn(independent);
  constexpr int kSize = Piece<T>::kSize;
  const GridPlace place = RowGrid{rows, outer, inner, outer, inner}.at(blockIdx.x * THREADS + threadIdx.x);
  if (!place.exists) return;
  const int first = blockIdx.y * kSize;

  float sums[kSize] = {};
#pragma unroll
  for (int index = 0; index < kSize; ++index) {
    if (first + index >= columns) continue;
    const int layer = (first + index) / heads;
    const int head = (first + index) % heads;
    const SOURCE_T* own =
        source + place.offset({batch_stride, outer_stride, inner_stride}) + layer * layer_stride + head * head_stride;
    if (extra != nullptr) {
      sums[index] = extra[place.offset({extra_batch_stride, extra_outer_stride, extra_inner_stride}) +
                          layer * extra_layer_stride + head * extra_head_stride];
    }
#pragma unroll 4
    for (int part = 0; part < parts; ++part) sums[index] += own[part * part_stride];
  }

  T* target = out + place.offset({out_batch_stride, out_outer_stride, out_inner_stride});
  if constexpr (ROWS) {
    Piece<T>::of([&](int index) { return sums[index]; }).store(target + first);
  } else {
#pragma unroll
    for (int index = 0; index < kSize; ++index) {
      if (first + index < columns) target[(first + index) * out_column_stride] = sums[index];
    }
  }
}
