// A ring of stages in shared memory that all of a block's threads both fill, with cp.async, and read.
//
// Each thread fills kAhead stages before it reads the first, and then one more for each that it reads. Barriers in
// shared memory, not block-wide ones, guard the stages, so warpgroups can drift apart: one multiplies while another is
// busy with exponentials.
#pragma once

#include "device/ptx/barrier.cuh"
#include "device/ptx/shared_memory.cuh"

namespace warpkiln {

/// `WGMMA` says that `wgmma` reads the stages.
template <int STAGES, int STAGE_BYTES, int THREADS, bool WGMMA>
class Ring {
  struct Cursor {
    u32 index = 0;
    u32 parity = 0;

    WARPKILN_INLINE u32 stage() const { return shared_base() + index * STAGE_BYTES; }
    WARPKILN_INLINE Barrier full() const { return Barrier{shared_base() + STAGES * STAGE_BYTES}[index]; }
    WARPKILN_INLINE Barrier empty() const { return full()[STAGES]; }
    WARPKILN_INLINE void advance() {
      if (++index < STAGES) return;
      index = 0;
      parity ^= 1;
    }
  };

 public:
  /// One stage is left as slack, for the drift.
  static constexpr int kAhead = STAGES > 2 ? STAGES - 2 : 1;
  static constexpr int kBytes = STAGES * STAGE_BYTES + 128;
  static_assert(STAGES >= 2 && STAGES <= 8 && STAGE_BYTES % 1024 == 0);

  /// Synchronises the block.
  WARPKILN_INLINE Ring() {
    if (threadIdx.x < STAGES) {
      const Cursor own{threadIdx.x};
      own.full().init(THREADS);
      own.empty().init(THREADS);
    }
    __syncthreads();
  }

  /// `copy(address)` starts this thread's share of the copies.
  template <class Copy>
  WARPKILN_INLINE void fill(Copy copy) {
    filling_.empty().wait(filling_.parity ^ 1);
    copy(filling_.stage());
    filling_.full().arrive_after_copies();
    filling_.advance();
  }

  WARPKILN_INLINE u32 acquire() const {
    reading_.full().wait(reading_.parity);
    if constexpr (WGMMA) fence_async_proxy();
    return reading_.stage();
  }

  WARPKILN_INLINE void release() {
    reading_.empty().arrive();
    reading_.advance();
  }

 private:
  Cursor filling_;
  Cursor reading_;
};

}  // namespace warpkiln
