// A ring of stages in shared memory, with no warp set aside to fill it: one thread asks TMA, or all use cp.async.
//
// The block fills kAhead stages before it reads the first, and then one more for each that it reads. Barriers in shared
// memory, not block-wide ones, guard the stages, so warpgroups can drift apart: one multiplies while another is busy
// with exponentials.
#pragma once

#include "device/ptx/tma.cuh"
#include "device/ring_cursor.cuh"

namespace warpkiln {

/// Progress through `next` up to `end`.
struct Count {
  u32 next;
  u32 end;

  WARPKILN_INLINE bool done() const { return next >= end; }
};

/// `Progress` is whatever the caller needs to know what to load next. The thread that asks TMA keeps it in shared
/// memory, or it would cost every thread registers.
template <int STAGES, int STAGE_BYTES, int THREADS, bool TMA, class Progress = Count, int HELD = 1>
class Ring {
  using Cursor = RingCursor<STAGES, STAGE_BYTES>;

  struct Filler {
    Cursor cursor;
    Progress progress;
  };
  static_assert(sizeof(Filler) <= 128);

 public:
  /// A reader holds up to `HELD` stages, and one more is left as slack for the drift.
  static constexpr int kAhead = STAGES > HELD + 1 ? STAGES - HELD - 1 : STAGES - HELD;
  static constexpr int kBytes = STAGES * STAGE_BYTES + 256;
  static_assert(STAGES >= HELD && STAGES <= 8 && STAGE_BYTES % 1024 == 0);

  /// Synchronises the block.
  WARPKILN_INLINE explicit Ring(Progress start) : filler_{{}, start} {
    if (threadIdx.x == 0) {
#pragma unroll
      for (u32 index = 0; index < STAGES; ++index) Cursor{index}.init(TMA ? 1 : THREADS, TMA ? THREADS / 32 : THREADS);
      if constexpr (TMA) {
        filler() = {{}, start};
        fence_async_proxy();
      }
    }
    __syncthreads();
  }

  /// Unless `progress.done()`, has `copy(progress, address, barrier)` start this thread's share of a stage's copies and
  /// move the progress on. For TMA they come to `bytes`; if that is zero, `copy` tells the barrier itself.
  template <class Copy>
  WARPKILN_INLINE void fill(int bytes, Copy copy) {
    if constexpr (TMA) {
      if (warp_ == 0 && elect_one_lane()) fill_next(bytes, copy);
      __syncwarp();
    } else {
      fill_next(bytes, copy);
    }
  }

  WARPKILN_INLINE u32 acquire() { return reading_.acquire(); }

  /// Lets go of the stage that was acquired `age` stages before the newest, once what was read from it has been used.
  WARPKILN_INLINE void release(u32 age = 0) const {
    // With cp.async every reader arrives itself: racecheck does not follow one lane arriving for its warp.
    if constexpr (TMA) {
      reading_.empty_before(age + 1).arrive_for_warp();
    } else {
      __syncwarp();
      reading_.empty_before(age + 1).arrive();
    }
  }

 private:
  WARPKILN_INLINE Filler& filler() { return TMA ? shared_at<Filler>(shared_base() + kBytes - 128) : filler_; }

  template <class Copy>
  WARPKILN_INLINE void fill_next(int bytes, Copy copy) {
    auto [cursor, progress] = filler();
    if (progress.done()) return;
    cursor.wait_until_empty();
    if constexpr (TMA) {
      if (bytes > 0) cursor.full().arrive_expecting(bytes);
    }
    copy(progress, cursor.stage(), cursor.full());
    if constexpr (!TMA) cursor.full().arrive_after_copies();
    cursor.advance();
    filler() = {cursor, progress};
  }

  const int warp_ = warp_id();
  Filler filler_;
  Cursor reading_;
};

}  // namespace warpkiln
