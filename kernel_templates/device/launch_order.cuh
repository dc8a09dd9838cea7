// Lets a kernel run beside the launches before it, when the plan finds that it shares no written memory with them.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

/// For a kernel that reads before it follows the earlier ones: L1 may hold what older kernels have since overwritten.
WARPKILN_INLINE void forget_cached_lines() {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 13
  asm volatile("fence.acquire.gpu;" ::: "memory");
#elif __CUDA_ARCH__ >= 900
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
}

/// Takes the place of `follow_earlier_kernels` in a kernel that has the argument `independent`, and must last as long
/// as the kernel does.
class InTurn {
 public:
  WARPKILN_INLINE explicit InTurn(u32 independent) : independent_(independent != 0) {
    if (!independent_) {
      follow_earlier_kernels();
      return;
    }
    start_later_kernels();
    forget_cached_lines();
  }

  /// One thread does wait, so that what follows this kernel follows those too.
  WARPKILN_INLINE ~InTurn() {
    if (independent_ && threadIdx.x == 0 && blockIdx.x == gridDim.x - 1 && blockIdx.y == gridDim.y - 1) {
      follow_earlier_kernels();
    }
  }

 private:
  bool independent_;
};

}  // namespace warpkiln
