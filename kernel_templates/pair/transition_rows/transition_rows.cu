// y = x + (silu(u a^T) * (u b^T)) s^T with u = LN(x).
#include "pair/transition_forward.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    transition_rows(const __grid_constant__ TensorMap up_map, const __grid_constant__ TensorMap down_map, T* y,
                    const T* x, const T* up, const T* down, const PARAM_T* norm_weight, const PARAM_T* norm_bias,
                    float eps, u32 rows) {
  // The matrix cores truncate as they add, which only a 16-bit result hides. Three warpgroups lack the registers.
  constexpr bool kStartsFromX = RESIDUAL && sizeof(T) == 2 && WARPGROUPS < 3;
  const u32 warp_row = 16 * warp_id();
  const u32 step = gridDim.x * kBlockRows;
  const auto rows_from = [&](u32 row) { return LaneRowNumbers::from(row + warp_row, rows); };
  prefetch_rows<C>(x, rows_from(blockIdx.x * kBlockRows));
  follow_earlier_kernels();
  Rows band;
  band.load(x, rows_from(blockIdx.x * kBlockRows));
  if constexpr (AFFINE) Rows::fill_table<THREADS>(Weights::table(), norm_weight, norm_bias);
  Weights weights({up, up_map}, {down, down_map}, rows);

  for (u32 row = blockIdx.x * kBlockRows; row < rows; row += step) {
    prefetch_rows<C>(x, rows_from(row + step));
    Sums<PADDED_C> results = {};
    if constexpr (kStartsFromX) band.unpack_to(results);
    band.normalise<NormKind::layer, AFFINE>(Weights::table(), eps);
    band.ready_for<Product>();
    add_transition<kChunks>(
        results, band, weights, [&] { band.load(x, rows_from(row + step)); },
        [](int, const Sums<2 * CHUNK>&, const Sums<CHUNK>&) {});
    OutputPieces<T, C, PADDED_C> out{rows_from(row), 0};
    if constexpr (RESIDUAL && !kStartsFromX) out.load_residual(x);
    out.store<RESIDUAL && !kStartsFromX>(y, C, results);
  }
}
