// o = sigmoid(gate) * softmax(scale q k^T + bias, masked) v, with a running maximum and sum for each query.
//
// A warpgroup takes its rows in turn for each tile of keys. While it finds one row's exponentials, which set the pace,
// the matrix cores finish the row before and serve the other warpgroups.
#include "attention/shape.cuh"

using Loop = Sweep<Shape, ROWS, STAGES, false>;
static_assert(Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

/// A lane's two queries.
struct RunningSoftmax {
  static constexpr float kNoKey = -3e38F;  // Finite, so that differences with it are never NaN.

  float maximum[2] = {kNoKey, kNoKey};
  float sum[2] = {};  // Over this lane's keys alone, until `close`.
  Shape::Channels weighted = {};

  /// Turns a tile's products into weights. Any shift of the logits gives the same softmax, so unless the maximum is an
  /// output it is raised only when the weights grow too large for it.
  WARPKILN_INLINE void take(Shape::Weights& weights, Shape::Logits& logits, const Shape::Logits& bias, float scale,
                            const TileMask<Shape>& mask, bool first_tile) {
    constexpr float kLargestSum = 4096;
    float added[2];
    bool raise = true;
    if (!EXACT_MAXIMUM && !first_tile && mask.is_whole()) {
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

  WARPKILN_INLINE void weigh(Shape::Weights& weights, float (&added)[2], const Shape::Logits& logits) const {
    Shape::Logits powers;
#pragma unroll
    for (int index = 0; index < TILE / 2; ++index) {
      const int half = half_of_sum(index);
      powers[index] = fast_exp2(logits[index] - maximum[half]);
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

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attention(WARPKILN_ATTENTION_PARAMETERS, WARPKILN_HEADS_PARAMETERS(T, o), WARPKILN_HEADS_PARAMETERS(const T, gate),
              float* lse, float* maximum, float2* statistics) {
  follow_earlier_kernels();
  const auto inputs = WARPKILN_ATTENTION_INPUTS(nullptr);
  const Heads<const T> gates = WARPKILN_HEADS(gate);
  Loop loop(inputs, inputs.k, inputs.v);

  for (u32 number = blockIdx.x; number < loop.items(); number += gridDim.x) {
    const Loop::Item item = loop.item(number);
    const Loop::Item next = loop.item(number + gridDim.x);
    Shape::Tokens own_queries[ROWS];
    Shape::Mask masks[ROWS];
    RunningSoftmax softmax[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const Own own = loop.tokens(item, row);
      own.load(own_queries[row], inputs.q);
      masks[row] = inputs.masks.of(own.index, inputs.size);
      loop.tokens(next, row).prefetch(inputs.q);
      if constexpr (GATED) own.prefetch(gates);
    }
#pragma unroll
    for (auto& tokens : own_queries) Own::ready(tokens);

#pragma unroll 1
    for (int key = 0; key < keys; key += TILE) {
      TileMask<Shape> tile_masks[ROWS];
#pragma unroll
      for (int row = 0; row < ROWS; ++row) tile_masks[row] = {masks[row], key};
      loop.load_ahead();
      const Loop::Stage stage = loop.acquire();
      Shape::Logits tile_bias;
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        Shape::Logits logits;
        Product::start(logits, own_queries[row], stage.first(row), false);
        if (row == 0) read_bias<Shape, false>(tile_bias, stage.bias(), loop.warp_token);
        Product::finish(logits);
        Shape::Weights weights;
        softmax[row].take(weights, logits, tile_bias, scale, tile_masks[row], key == 0);
        Product::start<true>(softmax[row].weighted, weights, stage.second(row), true);
      }
#pragma unroll
      for (RunningSoftmax& each : softmax) Product::finish(each.weighted);
      loop.release();
    }

    const Loop::Item finished = loop.item_again(number);
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const Own own = loop.tokens(finished, row);
      softmax[row].close();
#pragma unroll
      for (int index = 0; index < PADDED_D / 2 && GATED; index += 2) {
        const float2 pair = own.load_pair(gates, index);
        softmax[row].weighted[index] *= sigmoid(pair.x);
        softmax[row].weighted[index + 1] *= sigmoid(pair.y);
      }
      own.store(WARPKILN_HEADS(o), softmax[row].weighted);
      SoftmaxOutputs{lse, maximum, statistics}.write(softmax[row], own, inputs.size);
    }
  }
}
