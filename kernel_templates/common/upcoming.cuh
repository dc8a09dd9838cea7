// For a short launch that leaves the memory idle: it fetches into L2 what the launch after it will read.
#pragma once

#include "device/piece.cuh"

namespace warpkiln {

/// One warp of each block calls it. `data` and `bytes` are multiples of 16.
template <int MODE>
WARPKILN_INLINE void prefetch_upcoming(const void* data, u32 bytes) {
  constexpr u32 kRun = 32 * 128;
#pragma unroll 1
  for (u32 first = blockIdx.x * kRun; first < bytes; first += gridDim.x * kRun) {
    const char* run = static_cast<const char*>(data) + first;
    if (MODE == 1 && first + 128 * lane_id() < bytes) prefetch_to_l2(run + 128 * lane_id());
#if __CUDA_ARCH__ >= 900
    if (MODE >= 2 && lane_id() == 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(run), "r"(min(kRun, bytes - first)));
#endif
    if (MODE == 3) __nanosleep(100);
  }
}

}  // namespace warpkiln
