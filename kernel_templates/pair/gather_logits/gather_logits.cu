// The gradient of a pair bias's projection: the sum of `parts` tensors [layer, batch, head, u, v], and of one more if
// it is given. With ROWS it is written as [batch, u, v, column], padded with zeros; otherwise as [batch, column, u, v].
// A thread takes 16 bytes' worth of columns of one pair.
#include "device/attention/bias_sums.cuh"
#include "device/launch_order.cuh"
#include "device/piece.cuh"
#include "device/row_grid.cuh"

using namespace warpkiln;

constexpr int kSize = Piece<T>::kSize;

/// A thread's columns, which may run on into later layers.
struct Columns {
  int first_layer;
  int first_head;
  int heads;
  int count;

  /// All are asked for before any is used.
  template <class Source>
  WARPKILN_INLINE void add(float (&sums)[kSize], const Source* pair, i64 layer_stride, i64 head_stride) const {
    Source terms[kSize];
    int head = first_head;
    pair += first_layer * layer_stride;
#pragma unroll
    for (int index = 0; index < kSize; ++index) {
      terms[index] = index < count ? pair[head * head_stride] : Source(0.0F);
      head = head + 1 == heads ? 0 : head + 1;
      pair += head == 0 ? layer_stride : 0;
    }
#pragma unroll
    for (int index = 0; index < kSize; ++index) sums[index] += terms[index];
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    gather_logits(T* out, i64 out_batch_stride, i64 out_outer_stride, i64 out_inner_stride, i64 out_column_stride,
                  const SOURCE_T* source, i64 part_stride, i64 layer_stride, i64 head_stride, i64 batch_stride,
                  i64 outer_stride, i64 inner_stride, const T* extra, i64 extra_layer_stride, i64 extra_head_stride,
                  i64 extra_batch_stride, i64 extra_outer_stride, i64 extra_inner_stride, int parts, int heads,
                  int columns, u32 rows, u32 outer, u32 inner, u32 independent) {
  const InTurn in_turn(independent);
  const GridPlace place = RowGrid{rows, outer, inner, outer, inner}.at(blockIdx.x * THREADS + threadIdx.x);
  if (!place.exists) return;
  const int first = blockIdx.y * kSize;

  const Columns own{first / heads, first % heads, heads, columns - first};
  float sums[kSize] = {};
  if (extra != nullptr) {
    own.add(sums, extra + place.offset({extra_batch_stride, extra_outer_stride, extra_inner_stride}),
            extra_layer_stride, extra_head_stride);
  }
  source += RUNNING_SUMS ? place.batch * batch_stride + RunningSums::place_of(place.outer, place.inner, outer)
                         : place.offset({batch_stride, outer_stride, inner_stride});
#pragma unroll 2
  for (int part = 0; part < parts; ++part) own.add(sums, source + part * part_stride, layer_stride, head_stride);

  T* target = out + place.offset({out_batch_stride, out_outer_stride, out_inner_stride});
  if constexpr (ROWS) {
    Piece<T>::of([&](int index) { return sums[index]; }).store(target + first);
  } else {
#pragma unroll
    for (int index = 0; index < kSize; ++index) {
      if (index < own.count) target[(first + index) * out_column_stride] = sums[index];
    }
  }
}
