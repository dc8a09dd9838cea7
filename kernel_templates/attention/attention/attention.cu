// o = sigmoid(gate) * softmax(scale q k^T + bias, masked) v, with a running maximum and sum for each query.
//
// A warpgroup takes its rows in turn for each tile of keys. While it finds one row's exponentials, which set the pace,
// the matrix cores finish the row before and serve the other warpgroups.
#include "attention/softmax.cuh"

using Loop = Sweep<Shape, ROWS, STAGES, false>;
static_assert(Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attention(WARPKILN_ATTENTION_PARAMETERS, WARPKILN_HEADS_PARAMETERS(T, o), WARPKILN_HEADS_PARAMETERS(const T, gate),
              float* lse, float* maximum, float2* statistics, const float* scale_factor) {
  follow_earlier_kernels();
  if constexpr (RESCALED) scale *= *scale_factor;
  const auto inputs = WARPKILN_ATTENTION_INPUTS(nullptr);
  const Heads<const T> gates = WARPKILN_HEADS(gate);
  Loop loop(inputs, inputs.k, inputs.v);

  for (u32 number = blockIdx.x; number < loop.items(); number += gridDim.x) {
    const Loop::Item item = loop.item(number);
    const Loop::Item next = loop.item(number + gridDim.x);
    Shape::Tokens own_queries[ROWS];
    Shape::Mask masks[ROWS];
    LazySoftmax softmax[ROWS];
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
        softmax[row].take<EXACT_MAXIMUM>(weights, logits, tile_bias, scale, tile_masks[row], key == 0);
        Product::start<true>(softmax[row].weighted, weights, stage.second(row), true);
      }
#pragma unroll
      for (LazySoftmax& each : softmax) Product::finish(each.weighted);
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
      SoftmaxOutputs{lse, maximum, statistics, EXACT_MAXIMUM}.write(softmax[row], own, inputs.size);
    }
  }
}
