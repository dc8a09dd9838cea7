// Barriers in shared memory, on sm_80 and later. Expecting bytes and the proxy fence need sm_90.
#pragma once

#include "device/numeric.cuh"

#if __CUDA_ARCH__ >= 900 && !defined(WARPKILN_SM80_INSTRUCTIONS)
#define WARPKILN_WAIT "try_wait"
#else
#define WARPKILN_WAIT "test_wait"
#endif

namespace warpkiln {

/// Its phase ends when enough threads, and all the bytes expected, have arrived.
struct Barrier {
  static constexpr int kBytes = 8;
  u32 address;

  WARPKILN_INLINE Barrier operator[](int index) const { return {address + index * kBytes}; }

  WARPKILN_INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  WARPKILN_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  /// One lane arrives for a converged warp, with no branch: one by lane can make ptxas keep all that follows, `wgmma`
  /// descriptors too, out of uniform registers.
  WARPKILN_INLINE void arrive_for_warp() const {
    asm volatile(
        "{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address)
        : "memory");
  }
  /// Arrives once this thread's earlier `copy_async` calls have landed.
  WARPKILN_INLINE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }
  WARPKILN_INLINE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// Waits until the phase of this parity has ended.
  WARPKILN_INLINE void wait(int parity) const {
    u32 ended;
    do {
      asm volatile("{ .reg .pred p; mbarrier." WARPKILN_WAIT
                   ".parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(ended)
                   : "r"(address), "r"(parity)
                   : "memory");
    } while (!ended);
  }
};

/// Orders this thread's reads and writes of shared memory, new barriers among them, before TMA's and `wgmma`'s.
WARPKILN_INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace warpkiln
