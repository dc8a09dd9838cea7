// The running maximum and sums of every forward attention, for a lane's two queries. Logits are in base 2.
#pragma once

#include "device/attention/tokens.cuh"

namespace warpkiln {

/// With `SUMS_BY_PRODUCT`, eight columns of ones stand beside the values, so that the matrix cores sum the weights.
template <class S, bool SUMS_BY_PRODUCT = false>
struct OnlineSoftmax {
  static constexpr float kNoKey = -3e38F;  // Finite, so that differences with it are never NaN.

  float maximum[2] = {kNoKey, kNoKey};
  float sum[2] = {};  // Over this lane's keys alone, until `close`.
  float weighted[S::kPadded / 2 + 4 * SUMS_BY_PRODUCT] = {};

  WARPKILN_INLINE typename S::Channels& channels() { return reinterpret_cast<typename S::Channels&>(weighted); }
  WARPKILN_INLINE float& sum_by_product(int half) { return weighted[S::kPadded / 2 + 2 * half]; }

  /// Rescales what came before, unless `is_first` says that nothing did.
  template <int COUNT>
  WARPKILN_INLINE void raise_maximum(const float (&logits)[COUNT], bool is_first = false) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float highest[2] = {maximum[half], logits[2 * half + 1]};
#pragma unroll
      for (int index = 0; index < COUNT / 2; ++index)
        highest[index % 2] = fmaxf(highest[index % 2], logits[index / 2 * 4 + 2 * half + index % 2]);
      float raised = fmaxf(highest[0], highest[1]);
      raised = fmaxf(raised, __shfl_xor_sync(~0U, raised, 1));
      raise_to(half, fmaxf(raised, __shfl_xor_sync(~0U, raised, 2)), is_first);
    }
  }

  WARPKILN_INLINE void raise_to(int half, float raised, bool is_first = false) {
    const float shrink = is_first ? 0.0F : fast_exp2(maximum[half] - raised);
    maximum[half] = raised;
    sum[half] *= shrink;
#pragma unroll
    for (int index = 0; index < sizeof(weighted) / 8; ++index) weighted[index / 2 * 4 + 2 * half + index % 2] *= shrink;
  }

  /// The weights of `factor` times `logits`, which they may replace. Returns their sums, for `add_sums`.
  template <int COUNT>
  WARPKILN_INLINE float2 exponentiate(float (&powers)[COUNT], const float (&logits)[COUNT], float factor = 1) const {
    float added[2];
#pragma unroll
    for (int index = 0; index < COUNT; ++index) {
      const int half = half_of_sum(index);
      powers[index] = fast_exp2(fmaf(factor, logits[index], -maximum[half]));
      added[half] = index == 2 * half ? powers[index] : added[half] + powers[index];
    }
    return {added[0], added[1]};
  }

  WARPKILN_INLINE void add_sums(float2 added) {
    sum[0] += added.x;
    sum[1] += added.y;
  }

  /// Leaves the output in `channels`.
  WARPKILN_INLINE void close() {
    float share[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      sum[half] = SUMS_BY_PRODUCT ? sum_by_product(half) : quad_sum(sum[half]);
      share[half] = sum[half] == 0 ? 0.0F : fast_reciprocal(sum[half]);
    }
#pragma unroll
    for (int index = 0; index < S::kPadded / 2; ++index) weighted[index] *= share[half_of_sum(index)];
  }
};

/// Any may be null.
struct SoftmaxOutputs {
  float* lse;
  float* maximum;
  float2* statistics;
  bool exact_maximum = false;  // Else the statistics are the log-sum-exp and what its rounding lost, for any shift.

  template <class S, bool SUMS_BY_PRODUCT>
  WARPKILN_INLINE void write(const OnlineSoftmax<S, SUMS_BY_PRODUCT>& softmax, const OwnTokens<S>& own,
                             AttentionSize size) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!own.exists(half) || lane_id() % 4 != 0) continue;
      const i64 query = own.query(size, half);
      const bool no_key = softmax.sum[half] == 0;
      const float2 both = no_key ? float2{} : float2{softmax.maximum[half], __log2f(softmax.sum[half])};
      const float total = both.x + both.y;
      if (statistics != nullptr) statistics[query] = exact_maximum ? both : float2{total, both.x - total + both.y};
      if (maximum != nullptr) maximum[query] = no_key ? -infinity() : both.x * (1 / kLog2E);
      if (lse != nullptr) lse[query] = no_key ? -infinity() : total * (1 / kLog2E);
    }
  }
};

}  // namespace warpkiln
