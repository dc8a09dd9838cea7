// The protocol of every ring of stages in shared memory. Whoever fills a stage waits until it is empty, and its readers
// wait until it is full. Each has a barrier, whose phase changes with every lap.
#pragma once

#include "device/ptx/barrier.cuh"
#include "device/ptx/shared_memory.cuh"

namespace warpkiln {

/// A place in a ring that starts shared memory. The barriers follow the ring after `GAP_BYTES`.
template <int STAGES, int STAGE_BYTES, int GAP_BYTES = 0>
struct RingCursor {
  u32 index = 0;
  u32 parity = 0;

  WARPKILN_INLINE u32 stage() const { return shared_base() + index * STAGE_BYTES; }
  WARPKILN_INLINE Barrier full() const { return Barrier{shared_base() + STAGES * STAGE_BYTES + GAP_BYTES}[index]; }
  WARPKILN_INLINE Barrier empty() const { return full()[STAGES]; }
  /// Of the stage that many before this one.
  WARPKILN_INLINE Barrier empty_before(u32 back) const {
    return RingCursor{index - back + (index >= back ? 0 : STAGES)}.empty();
  }

  /// Takes the numbers of arrivals that fill and that empty the stage.
  WARPKILN_INLINE void init(int fillers, int readers) const {
    full().init(fillers);
    empty().init(readers);
  }
  WARPKILN_INLINE void wait_until_full() const { full().wait(parity); }
  WARPKILN_INLINE void wait_until_empty() const { empty().wait(parity ^ 1); }

  /// For a filler by TMA: waits for the stage, which is full once `bytes` have landed.
  WARPKILN_INLINE void claim(int bytes) const {
    wait_until_empty();
    full().arrive_expecting(bytes);
  }
  /// For a reader: waits for the stage, and moves on.
  WARPKILN_INLINE u32 acquire() {
    const RingCursor next = *this;
    next.wait_until_full();
    advance();
    return next.stage();
  }

  WARPKILN_INLINE void advance() {
    if (++index < STAGES) return;
    index = 0;
    parity ^= 1;
  }
  WARPKILN_INLINE void skip(u32 stages) {
    parity ^= (index + stages) / STAGES % 2;
    index = (index + stages) % STAGES;
  }
};

}  // namespace warpkiln
