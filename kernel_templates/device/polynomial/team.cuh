// LANES neighbouring lanes of a warp that take as many channels of the same rows. Teams never wait for each other.
#pragma once

#include "device/polynomial/rows.cuh"

namespace warpkiln::polynomial {

struct Team {
  int task;       // Which part of the polynomial, and which of its channels.
  i64 piece;      // Which rows.
  MATH* staging;  // Shared memory of its own.
  int first_channel = 0;
  int channel = 0;  // Lanes past the last channel read that one again, and write nothing.

  static WARPKILN_INLINE int lane() { return threadIdx.x % LANES; }

  template <int EXTENT, int STRIDE, class Out>
  WARPKILN_INLINE void write_segment(Out out, const MATH (&value)[1]) const {
    if (has_channel<EXTENT>()) out.write(channel * STRIDE, 0, value[0]);
  }

  /// A lane's values are neighbours in memory, so written as they are they would take COUNT times the sectors.
  template <int EXTENT, class Out, int COUNT>
  WARPKILN_INLINE void write_interleaved(Out out, const MATH (&values)[COUNT]) const {
    __syncwarp(mask());
#pragma unroll
    for (int index = 0; index < COUNT; ++index) staging[lane() * COUNT + index] = values[index];
    __syncwarp(mask());
    const int start = first_channel * COUNT + lane();
#pragma unroll
    for (int index = 0; index < COUNT * LANES; index += LANES) {
      if (EXTENT % LANES == 0 || start + index < EXTENT * COUNT) out.write(start, index, staging[index + lane()]);
    }
  }

  /// Writes the sum of each value over the team's channels.
  template <int EXTENT, class Out, int COUNT>
  WARPKILN_INLINE void write_reduced(Out out, const MATH (&values)[COUNT]) const {
    constexpr int kPadded = power_of_2_from(COUNT);
    MATH parts[kPadded] = {};
#pragma unroll
    for (int index = 0; index < COUNT; ++index) parts[index] = has_channel<EXTENT>() ? values[index] : 0;
    const MATH sum = fold<LANES / 2>(parts);
    const int index = lane() / (LANES / kPadded);
    if (lane() % (LANES / kPadded) == 0 && index < COUNT) out.write(index, 0, sum);
  }

 private:
  static WARPKILN_INLINE u32 mask() { return ~0U >> (32 - LANES) << (lane_id() - lane()); }

  static __device__ constexpr int power_of_2_from(int count) {
    return count == 1 ? 1 : 2 * power_of_2_from((count + 1) / 2);
  }

  template <int EXTENT>
  WARPKILN_INLINE bool has_channel() const {
    return EXTENT % LANES == 0 || first_channel + lane() < EXTENT;
  }

  /// At each step a lane hands half of its values to its partner, so COUNT sums take about COUNT shuffles.
  template <int DISTANCE, int COUNT>
  static WARPKILN_INLINE MATH fold(const MATH (&parts)[COUNT]) {
    if constexpr (DISTANCE == 0) {
      return parts[0];
    } else {
      constexpr int kHalf = COUNT / 2;
      const bool upper = (lane() & DISTANCE) != 0;
      MATH kept[COUNT - kHalf];
#pragma unroll
      for (int index = 0; index < COUNT - kHalf; ++index) {
        const MATH low = parts[index];
        const MATH high = parts[index + kHalf];
        kept[index] = (upper ? high : low) + __shfl_xor_sync(mask(), upper ? low : high, DISTANCE);
      }
      return fold<DISTANCE / 2>(kept);
    }
  }
};

}  // namespace warpkiln::polynomial
