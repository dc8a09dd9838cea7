// From x and grad_y, everything that the transition's weight gradients and its norm's backward need: u = LN(x), the
// hidden channels h, the gradients of the two pre-activations side by side, and that of u. For 16-bit types, whose
// tiles can be read both ways round.
#include "pair/transition.cuh"

using Weights = WeightStream<1>;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    transition_rows_backward(const __grid_constant__ TensorMap up_map, const __grid_constant__ TensorMap down_map, T* u,
                             T* h, T* grads, T* grad_u, const T* x, const T* grad_y, const T* up, const T* down,
                             const PARAM_T* norm_weight, const PARAM_T* norm_bias, float eps, u32 rows) {
  follow_earlier_kernels();
  const u32 warp_row = 16 * warp_id();
  if constexpr (AFFINE) Rows::fill_table<THREADS>(Weights::table(), norm_weight, norm_bias);
  Weights weights({up, up_map}, {down, down_map}, rows);

  for (u32 row = blockIdx.x * kBlockRows; row < rows; row += gridDim.x * kBlockRows) {
    const auto own = LaneRowNumbers::from(row + warp_row, rows);
    const auto next = LaneRowNumbers::from(row + gridDim.x * kBlockRows + warp_row, rows);
    Rows band;
    Rows incoming;
    band.load(x, own);
    incoming.load(grad_y, own);
    prefetch_rows<C>(x, next);
    prefetch_rows<C>(grad_y, next);
    band.normalise<NormKind::layer, AFFINE>(Weights::table(), eps);
    band.store(u, own);

    Sums<PADDED_C> results = {};
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Chunk tiles = weights.acquire();
      Sums<2 * CHUNK> sums;
      Sums<CHUNK> grad_hidden;
      Product::start(sums, band.steps, tiles.up, false);
      Product::start<true>(grad_hidden, incoming.steps, tiles.down, false);
      Product::finish(sums, grad_hidden);
      Sums<CHUNK> hidden;
      Sums<CHUNK> grad_gates;
      Sums<CHUNK> grad_values;
#pragma unroll
      for (int index = 0; index < CHUNK / 2; ++index) {
        float& gate = sums[gate_index<T>(index)];
        float& value = sums[value_index<T>(index)];
        const float open = sigmoid(gate);
        const float activated = gate * open;
        hidden[index] = activated * value;
        gate = grad_gates[index] = grad_hidden[index] * value * fmaf(activated, 1 - open, open);
        value = grad_values[index] = grad_hidden[index] * activated;
      }
      const OutputPieces<T, HIDDEN, CHUNK> out{own, chunk * CHUNK};
      out.store<false>(h, HIDDEN, hidden);
      out.store<false>(grads, 2 * HIDDEN, grad_gates);
      out.store<false>(grads + HIDDEN, 2 * HIDDEN, grad_values);
      Fragment fragments[2 * CHUNK / Product::kStepDepth];
      Product::chain(fragments, sums);
      Product::start<true>(results, fragments, tiles.up, true);
      Product::finish(results);
      weights.release();
    }
    OutputPieces<T, C, PADDED_C>{own, 0}.store<false>(grad_u, C, results);
  }
}
