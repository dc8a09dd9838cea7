// The softmax of a forward pass, a tile of keys at a time.
#pragma once

#include "attention/shape.cuh"

/// A lane's two queries.
struct RunningSoftmax {
  static constexpr float kNoKey = -3e38F;     // Finite, so that differences with it are never NaN.
  static constexpr float kLargestSum = 4096;  // Of a tile's weights, before the maximum must be raised.

  float maximum[2] = {kNoKey, kNoKey};
  float sum[2] = {};  // Over this lane's keys alone, until `close`.
  Shape::Channels weighted = {};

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
      for (int index = 0; index < PADDED_D / 4; ++index) weighted[index / 2 * 4 + 2 * half + index % 2] *= shrink;
    }
  }

  WARPKILN_INLINE void close() {
    float share[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      sum[half] = quad_sum(sum[half]);
      share[half] = sum[half] == 0 ? 0.0F : fast_reciprocal(sum[half]);
    }
#pragma unroll
    for (int index = 0; index < PADDED_D / 2; ++index) weighted[index] *= share[half_of_sum(index)];
  }
};

struct SoftmaxOutputs {
  float* lse;
  float* maximum;
  float2* statistics;

  WARPKILN_INLINE void write(const RunningSoftmax& softmax, const Own& own, AttentionSize size) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!own.exists(half) || lane_id() % 4 != 0) continue;
      const i64 query = own.query(size, half);
      const bool no_key = softmax.sum[half] == 0;
      const float2 both = no_key ? float2{} : float2{softmax.maximum[half], __log2f(softmax.sum[half])};
      if (statistics != nullptr) statistics[query] = both;
      if (maximum != nullptr) maximum[query] = no_key ? -infinity() : both.x * (1 / kLog2E);
      if (lse != nullptr) lse[query] = no_key ? -infinity() : (both.x + both.y) * (1 / kLog2E);
    }
  }
};
