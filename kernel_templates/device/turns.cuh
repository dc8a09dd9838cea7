// Has a block's warpgroups go through a stretch of code one at a time, round and round.
//
// Left alone they fall into step, all taking exponentials and then all waiting for the matrix cores. In turns, one's
// wait hides behind another's exponentials. Each must take the same number of turns.
#pragma once

#include "device/ptx/shared_memory.cuh"

namespace warpkiln {

template <int WARPGROUPS, bool ENABLED>
class Turns {
  static constexpr int kPair = 256;  // The threads of the warpgroup that passes, and of the one that takes.

 public:
  WARPKILN_INLINE Turns() {
    if (own_ == WARPGROUPS - 1) pass();
  }
  WARPKILN_INLINE ~Turns() {
    if (own_ == 0) take();
  }

  /// Work on `sums` stays after this.
  template <int COUNT>
  WARPKILN_INLINE void take(float (&sums)[COUNT]) const {
    take();
#pragma unroll
    for (int index = 0; index < COUNT && ENABLED; ++index) asm volatile("" : "+f"(sums[index]));
  }

  WARPKILN_INLINE void pass() const {
    if constexpr (ENABLED) arrive_at_group<kPair>(own_ == WARPGROUPS - 1 ? 1 : own_ + 2);
  }

 private:
  WARPKILN_INLINE void take() const {
    if constexpr (ENABLED) sync_group<kPair>(own_ + 1);
  }

  const int own_ = warp_id() / 4;
};

}  // namespace warpkiln
