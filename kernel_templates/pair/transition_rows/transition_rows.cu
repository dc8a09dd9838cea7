// y = x + (silu(u a^T) * (u b^T)) s^T with u = LN(x).
#include "pair/transition_forward.cuh"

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
    add_transition<kChunks>(results, band, weights);
    OutputPieces<T, C, PADDED_C> out{own, 0};
    if constexpr (RESIDUAL) out.load_residual(x);
    out.store<RESIDUAL>(y, C, results);
  }
}
