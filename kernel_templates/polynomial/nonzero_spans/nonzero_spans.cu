// spans[0, row] and spans[1, row] are the row's first and last columns that are not zero, or else `width` and -1.
#include "device/launch_order.cuh"
#include "device/numeric.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    nonzero_spans(int* spans, const T* values, long long stride, long long rows, int width) {
  using namespace warpkiln;
  const i64 row = i64{blockIdx.x} * WARPS + warp_id();
  follow_earlier_kernels();
  if (row >= rows) return;
  int first = width;
  int last = -1;
  for (int column = lane_id(); column < width; column += 32) {
    if (values[row * stride + column] == 0) continue;
    first = min(first, column);
    last = column;
  }
  first = __reduce_min_sync(~0U, first);
  last = __reduce_max_sync(~0U, last);
  if (lane_id() == 0) spans[row] = first, spans[rows + row] = last;
}
