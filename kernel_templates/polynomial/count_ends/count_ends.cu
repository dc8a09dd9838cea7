// ends[g] = min(limit, counts[0] + ... + counts[g]), where a negative count is zero. One warp scans 32 at a time.
#include "device/numeric.cuh"

extern "C" __global__ void count_ends(T* ends, const T* counts, long long groups, T limit) {
  using namespace warpkiln;
  const i64 most = limit;
  i64 before = 0;
  for (i64 group = lane_id(); group - lane_id() < groups; group += 32) {
    i64 sum = group < groups ? min(max(i64{counts[group]}, 0LL), most) : 0;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const i64 earlier = __shfl_up_sync(~0U, sum, distance);
      if (lane_id() >= distance) sum += earlier;
    }
    sum = min(before + sum, most);
    if (group < groups) ends[group] = sum;
    before = __shfl_sync(~0U, sum, 31);
  }
}
