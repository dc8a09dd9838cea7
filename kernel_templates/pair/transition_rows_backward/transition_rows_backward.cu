// From x and grad_y: the gradient of x, each block's sums for the norm's weight and bias, and u = LN(x) for the
// gradients of the matrices. With KEEPS_HIDDEN it also writes the hidden channels h, and the gradients of their two
// factors side by side. For 16-bit types, whose tiles can be read both ways round.
#include "common/band_sums.cuh"
#include "pair/transition.cuh"
#include "pair/transition_hidden.cuh"

using Weights = WeightStream<1>;
using NormSums = BlockSums<2, SUMS_OFFSET>;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    transition_rows_backward(const __grid_constant__ TensorMap up_map, const __grid_constant__ TensorMap down_map,
                             T* grad_x, float* parts, T* u, T* h, T* grads, const T* x, const T* grad_y, const T* up,
                             const T* down, const PARAM_T* norm_weight, const PARAM_T* norm_bias, float eps, u32 rows) {
  follow_earlier_kernels();
  const u32 warp_row = 16 * warp_id();
  if constexpr (AFFINE) Rows::fill_table<THREADS>(Weights::table(), norm_weight, norm_bias);
  NormSums::clear();
  Weights weights({up, up_map}, {down, down_map}, rows);

  for (u32 row = blockIdx.x * kBlockRows; row < rows; row += gridDim.x * kBlockRows) {
    const auto own = LaneRowNumbers::from(row + warp_row, rows);
    Rows band;
    Rows incoming;
    band.load(x, own);
    incoming.load(grad_y, own);
    band.normalise<NormKind::layer, AFFINE>(Weights::table(), eps);
    if (u != nullptr) band.store(u, own);

    Values grad_u = {};
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Chunk tiles = weights.acquire();
      Sums<2 * CHUNK> factors;
      Sums<CHUNK> grad_hidden;
      Product::start(factors, band.steps, tiles.up, false);
      Product::start<true>(grad_hidden, incoming.steps, tiles.down, false);
      Product::finish(factors, grad_hidden);
      const HiddenChannels<T, CHUNK> hidden(factors, grad_hidden);
      if constexpr (KEEPS_HIDDEN) {
        const OutputPieces<T, HIDDEN, CHUNK> out{own, chunk * CHUNK};
        out.store<false>(h, HIDDEN, hidden.values);
        out.store<false>(grads, 2 * HIDDEN, hidden.grad_gates);
        out.store<false>(grads + HIDDEN, 2 * HIDDEN, hidden.grad_values);
      }
      Fragment fragments[2 * CHUNK / Product::kStepDepth];
      Product::chain(fragments, factors);
      Product::start<true>(grad_u, fragments, tiles.up, true);
      Product::finish(grad_u);
      weights.release();
    }

    const auto next = LaneRowNumbers::from(row + gridDim.x * kBlockRows + warp_row, rows);
    prefetch_rows<C>(x, next);
    prefetch_rows<C>(grad_y, next);
    Values values;
    read_rows(x, own, [&](int at, float element) { values[at] = element; });
    NormSums::undo_norm<AFFINE>(values, own, eps, grad_u, Weights::table());
    if (grad_x == nullptr) continue;
    incoming.unpack_to(grad_u);
    write_rows(grad_x, own, [&](int at) { return RESIDUAL ? values[at] + grad_u[at] : values[at]; });
  }
  NormSums::store(parts);
}
