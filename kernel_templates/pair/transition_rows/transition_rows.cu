// y = x + (silu(u a^T) * (u b^T)) s^T with u = LN(x). The hidden channels never leave registers.
// One chunk's second product and the next one's first go to the matrix cores together.
#include "pair/transition.cuh"

using Weights = WeightStream<2>;

using Hidden = Fragment[CHUNK / Product::kStepDepth];

WARPKILN_INLINE void activate(Hidden& fragments, const Sums<2 * CHUNK>& sums) {
  Sums<CHUNK> hidden;
#pragma unroll
  for (int index = 0; index < CHUNK / 2; ++index) {
    hidden[index] = silu(sums[gate_index<T>(index)]) * sums[value_index<T>(index)];
  }
  Product::chain(fragments, hidden);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    transition_rows(const __grid_constant__ TensorMap up_map, const __grid_constant__ TensorMap down_map, T* y,
                    const T* x, const T* up, const T* down, const PARAM_T* norm_weight, const PARAM_T* norm_bias,
                    float eps, u32 rows) {
  follow_earlier_kernels();
  const u32 warp_row = 16 * warp_id();
  prefetch_rows<C>(x, LaneRowNumbers::from(blockIdx.x * kBlockRows + warp_row, rows));
  if constexpr (AFFINE) Rows::fill_table<THREADS>(Weights::table(), norm_weight, norm_bias);
  Weights weights({up, up_map}, {down, down_map}, rows);

  for (u32 row = blockIdx.x * kBlockRows; row < rows; row += gridDim.x * kBlockRows) {
    const auto own = LaneRowNumbers::from(row + warp_row, rows);
    Rows band;
    band.load(x, own);
    prefetch_rows<C>(x, LaneRowNumbers::from(row + gridDim.x * kBlockRows + warp_row, rows));
    band.normalise<NormKind::layer, AFFINE>(Weights::table(), eps);
    band.ready_for<Product>();

    Sums<PADDED_C> results = {};
    Sums<2 * CHUNK> sums;
    Hidden hidden;
    Chunk tiles = weights.acquire();
    Product::start(sums, band.steps, tiles.up, false);
    Product::finish(sums);
#pragma unroll 1
    for (int chunk = 1; chunk < kChunks; ++chunk) {
      activate(hidden, sums);
      const Chunk next = weights.acquire();
      Product::start(results, hidden, tiles.down, true);
      Product::start(sums, band.steps, next.up, false);
      Product::finish(results, sums);
      weights.release(1);
      tiles = next;
    }
    activate(hidden, sums);
    Product::start(results, hidden, tiles.down, true);
    Product::finish(results);
    weights.release();
    OutputPieces<T, C, PADDED_C> out{own, 0};
    if constexpr (RESIDUAL) out.load_residual(x);
    out.store<RESIDUAL>(y, C, results);
  }
}
