// The softmax of a forward pass, a tile of keys at a time.
#pragma once

#include "attention/shape.cuh"

/// A lane's two queries. With `SUMS_BY_PRODUCT`, eight columns of ones stand beside the values, so that the matrix
/// cores sum the weights.
template <bool SUMS_BY_PRODUCT>
struct Softmax {
  static constexpr float kNoKey = -3e38F;     // Finite, so that differences with it are never NaN.
  static constexpr float kLargestSum = 4096;  // Of a tile's weights, before the maximum must be raised.

  float maximum[2] = {kNoKey, kNoKey};
  float sum[2] = {};  // Over this lane's keys alone, until `close`.
  float weighted[PADDED_D / 2 + 4 * SUMS_BY_PRODUCT] = {};

  WARPKILN_INLINE Shape::Channels& channels() { return reinterpret_cast<Shape::Channels&>(weighted); }

  /// Whether all of the warp's weights can be summed without overflow; and with `need_some`, whether each query also
  /// has some that are far from underflow.
  static WARPKILN_INLINE bool are_in_range(const Shape::Weights& weights, bool need_some = false) {
    // Added to a weight's bits, these set its top bit from infinity on in f16, or from 2^60 and 2^-60 on in bf16.
    constexpr u32 kTooLarge = 0x10001 * (0x8000 - (is_same<T, f16> ? 0x7C00 : (127 + 60) << 7));
    constexpr u32 kLargeEnough = 0x10001 * (0x8000 - ((127 - 60) << 7));
    u32 largest[2] = {};
#pragma unroll
    for (int word = 0; word < TILE / 4; ++word)
      asm("max.u16x2 %0, %0, %1;" : "+r"(largest[word % 2]) : "r"(weights[word / 4][word % 4]));
    u32 faults = (largest[0] + kTooLarge) | (largest[1] + kTooLarge);
    if (need_some) faults |= ~((largest[0] + kLargeEnough) & (largest[1] + kLargeEnough));
    return __all_sync(~0U, (faults & 0x80008000) == 0);
  }

  /// Turns a tile's products into weights. Any shift of the logits gives the same softmax, so unless the maximum is an
  /// output it is raised only when the weights grow too large for it.
  template <bool EXACT>
  WARPKILN_INLINE void take(Shape::Weights& weights, Shape::Logits& logits, const Shape::Logits& bias, float scale,
                            const TileMask<Shape>& mask, bool first_tile) {
    float added[2];
    bool raise = true;
    if (!EXACT && !first_tile && mask.is_whole()) {
      // One straight run, so that the rest of the arithmetic fills the gaps between exponentials.
      asm volatile("");
      mask.add_terms(logits, scale, bias);
      mask.replace_masked(logits, kMaskedLogit);
      weigh(weights, added, logits);
      raise = __any_sync(~0U, !(added[0] + added[1] <= kLargestSum));
    } else {
      mask.add_terms(logits, scale, bias);
      mask.replace_masked(logits, kMaskedLogit);
      mask.replace_absent(logits, -infinity());
    }
    if (raise) {
      raise_maximum(logits);
      weigh(weights, added, logits);
    }
    sum[0] += added[0];
    sum[1] += added[1];
  }

  WARPKILN_INLINE void weigh(Shape::Weights& weights, float (&added)[2], const Shape::Logits& logits,
                             float factor = 1) const {
    Shape::Logits powers;
#pragma unroll
    for (int index = 0; index < TILE / 2; ++index) {
      const int half = half_of_sum(index);
      powers[index] = fast_exp2(fmaf(factor, logits[index], -maximum[half]));
      added[half] = index == 2 * half ? powers[index] : added[half] + powers[index];
    }
    Product::chain(weights, powers);
  }

  /// Rescales what came before.
  WARPKILN_INLINE void raise_maximum(const Shape::Logits& logits) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float highest[2] = {maximum[half], logits[2 * half + 1]};
#pragma unroll
      for (int index = 0; index < TILE / 4; ++index) {
        highest[index % 2] = fmaxf(highest[index % 2], logits[index / 2 * 4 + 2 * half + index % 2]);
      }
      float raised = fmaxf(highest[0], highest[1]);
      raised = fmaxf(raised, __shfl_xor_sync(~0U, raised, 1));
      raised = fmaxf(raised, __shfl_xor_sync(~0U, raised, 2));
      const float shrink = fast_exp2(maximum[half] - raised);
      maximum[half] = raised;
      sum[half] *= shrink;
#pragma unroll
      for (int index = 0; index < sizeof(weighted) / 8; ++index)
        weighted[index / 2 * 4 + 2 * half + index % 2] *= shrink;
    }
  }

  WARPKILN_INLINE void close() {
    float share[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      sum[half] = SUMS_BY_PRODUCT ? weighted[sizeof(weighted) / 4 - 4 + 2 * half] : quad_sum(sum[half]);
      share[half] = sum[half] == 0 ? 0.0F : fast_reciprocal(sum[half]);
    }
#pragma unroll
    for (int index = 0; index < PADDED_D / 2; ++index) weighted[index] *= share[half_of_sum(index)];
  }
};

using RunningSoftmax = Softmax<false>;

/// Fills shared memory with the ones that a `Softmax<true>` needs. The block must then synchronise.
template <int BYTES>
WARPKILN_INLINE void write_ones(u32 address) {
  for (int at = 4 * threadIdx.x; at < BYTES; at += 4 * THREADS) shared_at<u32>(address + at) = pack_pair<T>(1, 1);
  fence_async_proxy();
}

struct SoftmaxOutputs {
  float* lse;
  float* maximum;
  float2* statistics;
  bool exact_maximum = false;  // Else the statistics are the log-sum-exp and what its rounding lost, for any shift.

  template <bool SUMS_BY_PRODUCT>
  WARPKILN_INLINE void write(const Softmax<SUMS_BY_PRODUCT>& softmax, const Own& own, AttentionSize size) const {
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
