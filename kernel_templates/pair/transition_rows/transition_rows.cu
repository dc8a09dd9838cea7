// y = x + (silu(u a^T) * (u b^T)) s^T with u = LN(x). The hidden channels never leave registers.
#include "pair/transition.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    transition_rows(const __grid_constant__ TensorMap up_map, const __grid_constant__ TensorMap down_map, T* y,
                    const T* x, const T* up, const T* down, const PARAM_T* norm_weight, const PARAM_T* norm_bias,
                    float eps, u32 rows) {
  const u32 warp_row = 16 * warp_id();
  prefetch_rows<C>(x, LaneRowNumbers::from(blockIdx.x * kBlockRows + warp_row, rows));
  if constexpr (AFFINE) Rows::fill_table<THREADS>(WeightStream::table(), norm_weight, norm_bias);
  WeightStream weights({up, up_map}, {down, down_map}, rows);

  for (u32 row = blockIdx.x * kBlockRows; row < rows; row += gridDim.x * kBlockRows) {
    const auto own = LaneRowNumbers::from(row + warp_row, rows);
    Rows band;
    band.load(x, own);
    prefetch_rows<C>(x, LaneRowNumbers::from(row + gridDim.x * kBlockRows + warp_row, rows));
    band.normalise<NormKind::layer, AFFINE>(WeightStream::table(), eps);
    band.ready_for<Product>();

    Sums<PADDED_C> results = {};
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      weights.load_ahead();
      const WeightStream::Chunk tiles = weights.acquire();
      Sums<2 * CHUNK> sums;
      Product::start(sums, band.steps, tiles.up, false);
      Product::finish(sums);
      Sums<CHUNK> hidden;
#pragma unroll
      for (int index = 0; index < CHUNK / 2; ++index) {
        hidden[index] = silu(sums[gate_index<T>(index)]) * sums[value_index<T>(index)];
      }
      Fragment fragments[CHUNK / Product::kStepDepth];
      Product::chain(fragments, hidden);
      Product::start(results, fragments, tiles.down, true);
      Product::finish(results);
      weights.release();
    }
    OutputPieces<T, C, PADDED_C> out{own, 0};
    if constexpr (RESIDUAL) out.load_residual(x);
    out.store<RESIDUAL>(y, C, results);
  }
}
