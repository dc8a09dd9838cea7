// A ring of stages that one thread of an extra warpgroup fills by TMA, on sm_90a. The readers then run no code for it,
// and may drift apart by as many stages as it has.
#pragma once

#include "device/ptx/tma.cuh"
#include "device/ptx/wgmma.cuh"
#include "device/ring_cursor.cuh"

namespace warpkiln {

/// The kernel's launch bounds must be (`kThreads`, 1).
template <int STAGES, int STAGE_BYTES, int WARPGROUPS>
class FedRing {
  using Cursor = RingCursor<STAGES, STAGE_BYTES>;

 public:
  static constexpr int kThreads = (WARPGROUPS + 1) * kWarpgroupThreads;
  static constexpr int kBytes = STAGES * STAGE_BYTES + 256;
  static_assert(STAGES <= 16 && STAGE_BYTES % 1024 == 0 && WARPGROUPS <= 4);

  struct Claim {
    u32 stage;
    Barrier arrived;
  };

  /// Synchronises the block.
  WARPKILN_INLINE FedRing() {
    if (threadIdx.x < STAGES) {
      Cursor{threadIdx.x}.init(1, 4 * WARPGROUPS);
      fence_async_proxy();
    }
    __syncthreads();
  }

  /// One thread calls `feed`, and the first `WARPGROUPS` warpgroups call `read`, with most of the registers.
  template <class Feed, class Read>
  static WARPKILN_INLINE void run(Feed feed, Read read) {
    if (const int warp = warp_id(); warp >= 4 * WARPGROUPS) {
      if constexpr (WARPGROUPS > 1) lower_register_limit<WARPGROUPS == 2 ? 40 : 32>();
      if (warp == 4 * WARPGROUPS && elect_one_lane()) feed();
    } else {
      if constexpr (WARPGROUPS > 1) raise_register_limit<WARPGROUPS == 2 ? 232 : WARPGROUPS == 3 ? 160 : 112>();
      read();
    }
  }

  /// For the feeder: the next stage, into which it must copy `bytes`. The readers also see what it has written before.
  WARPKILN_INLINE Claim claim(int bytes) {
    const Cursor next = cursor_;
    next.claim(bytes);
    cursor_.advance();
    return {next.stage(), next.full()};
  }

  /// For the feeder: until the last stage that it claimed has been released.
  WARPKILN_INLINE void wait_until_read() const { cursor_.empty_before(1).wait(cursor_.parity ^ (cursor_.index == 0)); }

  /// For the feeder: a stage that has never been claimed. Copies into it may start now, and count when it is.
  static WARPKILN_INLINE Claim unused(u32 index) { return {Cursor{index}.stage(), Cursor{index}.full()}; }

  WARPKILN_INLINE u32 acquire() { return cursor_.acquire(); }

  /// Lets go of the stage that was acquired `age` stages before the newest.
  WARPKILN_INLINE void release(u32 age = 0) const { cursor_.empty_before(age + 1).arrive_for_warp(); }

 private:
  Cursor cursor_;
};

}  // namespace warpkiln
