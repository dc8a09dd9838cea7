// Row `place + order[place]` comes at `place` once each window of rows is sorted by key.
//
// A warp counts the rows that come before its own. The window keeps the time linear in the rows.
#include "device/launch_order.cuh"
#include "device/numeric.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS) order_rows(int* order, const int* keys, long long rows) {
  using namespace warpkiln;
  const i64 row = i64{blockIdx.x} * WARPS + warp_id();
  follow_earlier_kernels();
  if (row >= rows) return;
  const int own = row % WINDOW;
  const i64 first = row - own;
  const int count = min(rows - first, i64{WINDOW});
  const int key = keys[row];
  int place = 0;
#pragma unroll 16
  for (int other = lane_id(); other < count; other += 32) place += keys[first + other] < key + (other < own);
  place = __reduce_add_sync(~0U, place);
  if (lane_id() == 0) order[first + place] = own - place;
}
