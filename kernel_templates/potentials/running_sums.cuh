// A prefix sum by one block.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln::potentials {

/// Each thread takes one run of the counts. The whole block must construct it.
template <int BLOCK>
struct RunningSums {
  WARPKILN_INLINE RunningSums(const int* counts, int size) {
    __shared__ i64 of_warps[BLOCK / 32];
    const i64 length = ceil_div(i64{size}, BLOCK);
    begin = min(threadIdx.x * length, i64{size});
    end = min(begin + length, i64{size});
    i64 own = 0;
    for (int at = begin; at < end; ++at) own += counts[at];
    i64 through = own;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const i64 earlier = __shfl_up_sync(~0U, through, distance);
      if (lane_id() >= distance) through += earlier;
    }
    if (lane_id() == 31) of_warps[threadIdx.x / 32] = through;
    __syncthreads();
    before = through - own;
    for (int warp = 0; warp < BLOCK / 32; ++warp) {
      if (warp < threadIdx.x / 32) before += of_warps[warp];
      total += of_warps[warp];
    }
  }

  int begin;
  int end;
  i64 before;  // The sum of the counts before `begin`.
  i64 total = 0;
};

}  // namespace warpkiln::potentials
