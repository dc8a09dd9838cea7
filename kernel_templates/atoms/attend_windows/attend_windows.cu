// o = softmax(scale q k^T + bias) v over each query's window, with a running maximum and sum for each query.
#include "atoms/windows.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attend_windows(WARPKILN_WINDOW_PARAMETERS, WARPKILN_HEADS_PARAMETERS(T, o), float2* statistics) {
  follow_earlier_kernels();
  constexpr float kNoKey = -3e38F;  // Finite, so that differences with it are never NaN.
  const auto inputs = WARPKILN_WINDOW_INPUTS;
  const WindowItem item(rows, heads, length);
  const Own own = item.tokens();
  Shape::Tokens queries;
  own.load(queries, inputs.q);
  const auto sweep = sweep_of_keys(inputs, item);
  Own::ready(queries);

  float maximum[2] = {kNoKey, kNoKey};
  float sum[2] = {};
  Shape::Channels weighted = {};
  sweep.run([&](const WindowTile<u32>& tile) {
    Shape::Logits logits;
    find_logits(logits, inputs, own, queries, tile);
    float shrink[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float raised = maximum[half];
#pragma unroll
      for (int index = 0; index < kTile / 4; ++index)
        raised = fmaxf(raised, logits[index / 2 * 4 + 2 * half + index % 2]);
      raised = fmaxf(raised, __shfl_xor_sync(~0U, raised, 1));
      raised = fmaxf(raised, __shfl_xor_sync(~0U, raised, 2));
      shrink[half] = fast_exp2(maximum[half] - raised);
      maximum[half] = raised;
      sum[half] *= shrink[half];
    }
#pragma unroll
    for (int index = 0; index < PADDED_D / 2; ++index) weighted[index] *= shrink[half_of_sum(index)];
#pragma unroll
    for (int index = 0; index < kTile / 2; ++index) {
      logits[index] = fast_exp2(logits[index] - maximum[half_of_sum(index)]);
      sum[half_of_sum(index)] += logits[index];
    }
    Shape::Weights weights;
    Product::chain(weights, logits);
    Product::start<true>(weighted, weights, tile.second, true);
  });

  float share[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = quad_sum(sum[half]);
    share[half] = total == 0 ? 0.0F : fast_reciprocal(total);
    if (statistics == nullptr || !own.exists(half) || lane_id() % 4 != 0) continue;
    statistics[own.query(inputs.size, half)] = total == 0 ? float2{} : float2{maximum[half], __log2f(total)};
  }
#pragma unroll
  for (int index = 0; index < PADDED_D / 2; ++index) weighted[index] *= share[half_of_sum(index)];
  own.store(WARPKILN_HEADS(o), weighted);
}
