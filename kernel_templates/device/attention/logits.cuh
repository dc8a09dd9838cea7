// From products to masked base-2 logits, for a warp's 16 tokens and one tile of the other side's.
#pragma once

#include "device/attention/problem.cuh"

namespace warpkiln {

/// The bias of the warp's tokens, from `row` of a [query, key] tile on, in base 2. With `TRANSPOSED` they are keys.
template <class S, bool TRANSPOSED, class BiasTile, int COUNT>
WARPKILN_INLINE void read_bias(float (&bias)[COUNT], BiasTile tile, int row) {
  using T = typename BiasTile::Element;
#pragma unroll
  for (int first = 0; first < COUNT; first += 8) {
    Fragment words;
    if constexpr (sizeof(T) == 2) load_fragment<TRANSPOSED>(words, tile, row, first / 8);
#pragma unroll
    for (int index = first; index < first + 8; index += 2) {
      const int own = row + lane_id() / 4 + 8 * half_of_sum(index);
      const int other = column_of_sum(index);
      float2 pair;
      if constexpr (sizeof(T) == 2) {
        pair = {unpack<T>(words[index % 8 / 2], 0), unpack<T>(words[index % 8 / 2], 1)};
      } else if constexpr (TRANSPOSED) {
        pair = {shared_at<float>(tile.at(other, own)), shared_at<float>(tile.at(other + 1, own))};
      } else {
        pair = shared_at<float2>(tile.at(own, other));
      }
      bias[index] = S::in_base_2(pair.x);
      bias[index + 1] = S::in_base_2(pair.y);
    }
  }
}

/// The mask of one tile of keys, for a warp that owns queries. Making it starts its loads.
template <class S>
class TileMask {
 public:
  TileMask() = default;
  WARPKILN_INLINE TileMask(typename S::Mask mask, int first_key) : mask_(mask), first_key_(first_key) {
#pragma unroll
    for (int word = 0; word < S::kTile / 32; ++word) kept_[word] = mask.kept(first_key + 32 * word);
  }

  /// From terms in shared memory. The whole warp must call it.
  WARPKILN_INLINE TileMask(u32 terms, int keys_left) : mask_{nullptr, keys_left}, first_key_(0) {
#pragma unroll
    for (int word = 0; word < S::kTile / 32 && S::kMasking == Masking::replace; ++word) {
      kept_[word] = __ballot_sync(~0U, shared_at<unsigned short>(terms + 2 * (32 * word + lane_id())) == 0);
    }
  }

  /// Turns products into logits, with nothing yet replaced or dropped.
  WARPKILN_INLINE void add_terms(typename S::Logits& sums, float scale, const typename S::Logits& bias) const {
#pragma unroll
    for (int index = 0; index < S::kTile / 2; ++index) {
      sums[index] = fmaf(sums[index], scale * kLog2E, bias[index]);
      if constexpr (S::kMasking == Masking::add) {
        const float2 terms = mask_.terms(first_key_ + column_of_sum(index / 4 * 4));
        sums[index] += index % 2 == 0 ? terms.x : terms.y;
      }
    }
  }

  WARPKILN_INLINE void replace_masked(typename S::Logits& sums, float masked) const {
    if constexpr (S::kMasking == Masking::replace) {
      u32 own = 0;
#pragma unroll
      for (int index = 0; index < S::kTile / 2; ++index) {
        // Hidden from the compiler, which would rather shift eight constants and keep them in registers.
        if (index % 16 == 0) asm("shr.u32 %0, %1, %2;" : "=r"(own) : "r"(kept_[index / 16]), "r"(lane_id() % 4 * 2));
        sums[index] = (own & 1U << (index % 16 / 4 * 8 + index % 2)) != 0 ? sums[index] : masked;
      }
    }
  }

  WARPKILN_INLINE bool is_whole() const { return mask_.limit - first_key_ >= S::kTile; }

  WARPKILN_INLINE bool keeps_all() const {
    u32 all = ~0U;
#pragma unroll
    for (const u32 word : kept_) all &= word;
    return all == ~0U && is_whole();
  }

  /// For keys that do not exist.
  WARPKILN_INLINE void replace_absent(typename S::Logits& sums, float absent) const {
    if (!is_whole()) {
      const int left = mask_.limit - first_key_;
      asm volatile("");  // Keeps this a branch, which only the last tile takes.
#pragma unroll
      for (int index = 0; index < S::kTile / 2; ++index) {
        sums[index] = column_of_sum(index) < left ? sums[index] : absent;
      }
    }
  }

 private:
  typename S::Mask mask_;
  int first_key_;
  u32 kept_[S::kTile / 32];
};

}  // namespace warpkiln
