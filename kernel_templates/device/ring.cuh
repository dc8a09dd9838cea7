// A ring of stages in shared memory, with no warp set aside to fill it: one thread asks TMA, or all use cp.async.
//
// The block fills kAhead stages before it reads the first, and then one more for each that it reads. Barriers in shared
// memory, not block-wide ones, guard the stages, so warpgroups can drift apart: one multiplies while another is busy
// with exponentials.
#pragma once

#include "device/ptx/shared_memory.cuh"
#include "device/ptx/tma.cuh"

namespace warpkiln {

template <int STAGES, int STAGE_BYTES, int THREADS, bool TMA>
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
    if (threadIdx.x == 0) {
#pragma unroll
      for (u32 index = 0; index < STAGES; ++index) {
        Cursor{index}.full().init(TMA ? 1 : THREADS);
        Cursor{index}.empty().init(THREADS / 32);
      }
      if constexpr (TMA) fence_async_proxy();
    }
    __syncthreads();
  }

  /// Only warps for which this holds may call `fill`, and they all must.
  WARPKILN_INLINE bool fills() const { return !TMA || warp_ == 0; }

  /// `copy(address, barrier)` starts this thread's share of the copies. For TMA they come to `bytes`.
  template <class Copy>
  WARPKILN_INLINE void fill(int bytes, Copy copy) {
    filling_.empty().wait(filling_.parity ^ 1);
    if constexpr (!TMA) {
      copy(filling_.stage(), filling_.full());
      filling_.full().arrive_after_copies();
    } else if (elect_one_lane()) {
      filling_.full().arrive_expecting(bytes);
      copy(filling_.stage(), filling_.full());
    }
    filling_.advance();
  }

  WARPKILN_INLINE u32 acquire() const {
    reading_.full().wait(reading_.parity);
    return reading_.stage();
  }

  /// Once what was read from the stage has been used.
  WARPKILN_INLINE void release() {
    __syncwarp();
    if (lane_id() == 0) reading_.empty().arrive();
    reading_.advance();
  }

 private:
  const int warp_ = warp_id();
  Cursor filling_;
  Cursor reading_;
};

}  // namespace warpkiln
