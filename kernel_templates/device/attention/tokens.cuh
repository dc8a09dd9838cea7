// Moves a warp's own 16 tokens of one head between global memory and registers.
#pragma once

#include "device/attention/problem.cuh"
#include "device/piece.cuh"

namespace warpkiln {

template <class S>
struct OwnTokens {
  using T = typename S::Element;

  HeadIndex index;
  int upper;  // This lane's first token; its second is 8 further on.
  int count;  // Zero where the row itself does not exist.

  WARPKILN_INLINE bool exists(int half) const { return upper + 8 * half < count; }

  /// Its place in a contiguous [batch, row, head, query].
  WARPKILN_INLINE i64 query(AttentionSize size, int half) const {
    return ((i64{index.batch} * size.rows + index.row) * size.heads + index.head) * size.queries + upper + 8 * half;
  }

  template <class Element>
  WARPKILN_INLINE Element* address(const Heads<Element>& heads, int half) const {
    return heads.at(index, upper + 8 * half);
  }

  WARPKILN_INLINE void prefetch(const Heads<const T>& heads) const {
    constexpr int kLine = 64 / sizeof(T);
    const int half = lane_id() % 2;
#pragma unroll
    for (int first = 0; first < S::kWidth; first += 2 * kLine) {
      const int column = first + lane_id() / 2 % 2 * kLine;
      if (exists(half) && column < S::kWidth) prefetch_to_l2(address(heads, half) + column);
    }
  }

  /// What does not exist is zero.
  template <int STEPS>
  WARPKILN_INLINE void load(Fragment (&tokens)[STEPS], const Heads<const T>& heads) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32* words = reinterpret_cast<const u32*>(address(heads, half)) + lane_id() % 4;
#pragma unroll
      for (int side = 0; side < 2 * STEPS; ++side) {
        const bool wanted = exists(half) && side * Piece<T>::kSize < S::kWidth;
        tokens[side / 2][side % 2 * 2 + half] = wanted ? words[4 * side] : 0;
      }
    }
  }

  template <int STEPS>
  static WARPKILN_INLINE void ready(Fragment (&tokens)[STEPS]) {
#pragma unroll
    for (Fragment& step : tokens) S::Product::ready(step);
  }

  /// Two neighbouring channels, laid out as sums `first` and `first + 1` are.
  WARPKILN_INLINE float2 load_pair(const Heads<const T>& heads, int first) const {
    if (!exists(half_of_sum(first)) || first / 4 * 8 >= S::kWidth) return {};
    const T* pair = address(heads, half_of_sum(first)) + column_of_sum(first);
    if constexpr (sizeof(T) == 4) return *reinterpret_cast<const float2*>(pair);
    const u32 word = *reinterpret_cast<const u32*>(pair);
    return {unpack<T>(word, 0), unpack<T>(word, 1)};
  }

  WARPKILN_INLINE void store(const Heads<T>& heads, const typename S::Channels& sums) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      T* token = address(heads, half);
#pragma unroll
      for (int first = 0; first < S::kWidth; first += 32 / sizeof(T)) {
        const float* own = &sums[first / 2 + 2 * half];
        if constexpr (sizeof(T) == 4) {
          if (exists(half)) *reinterpret_cast<float2*>(token + first + lane_id() % 4 * 2) = {own[0], own[1]};
        } else {
          // Neighbours trade, so that a quad writes a whole sector.
          const bool odd = lane_id() % 2 != 0;
          const u32 left = pack_pair<T>(own[0], own[1]);
          const u32 right = pack_pair<T>(own[4], own[5]);
          const u32 traded = __shfl_xor_sync(~0U, odd ? left : right, 1);
          const int column = first + odd * 8 + lane_id() % 4 / 2 * 4;
          // With no branch, or each store works out its address again.
          asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p st.global.v2.b32 [%0], {%1,%2}; }"
                       :
                       : "l"(__cvta_generic_to_global(token + column)), "r"(odd ? traded : left),
                         "r"(odd ? right : traded), "r"(u32{exists(half) && !(first + 16 > S::kWidth && odd)})
                       : "memory");
        }
      }
    }
  }
};

}  // namespace warpkiln
