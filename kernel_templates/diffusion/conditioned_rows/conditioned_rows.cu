// y = residual + sigmoid(cond g^T + bias) * ((silu(x a^T) * (x b^T)) s^T), where the samples share the rows of cond.
//
// The rows of g follow those of a and b in `up`, so the stream brings them as its last chunks, by when cond can have
// the registers of x. HIDDEN counts those chunks too.
#include "common/samples.cuh"
#include "pair/transition_forward.cuh"

inline constexpr int kGateChunks = PADDED_C / (2 * CHUNK);

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    conditioned_rows(const __grid_constant__ TensorMap up_map, const __grid_constant__ TensorMap down_map, T* y,
                     const T* x, const T* cond, const T* up, const T* down, const float* gate_biases, const T* residual,
                     u32 rows, u32 samples, u32 length) {
  const Samples sharing{samples, length};
  const u32 warp_row = 16 * warp_id();
  prefetch_rows<C>(x, LaneRowNumbers::from(blockIdx.x * kBlockRows + warp_row, rows));
  follow_earlier_kernels();
  const PanelWalk<PADDED_C, PADDED_C, 2 * CHUNK, WARPGROUPS> gate_panel;
  const u32 biases = Weights::table().address;
  gate_panel.load_biases(biases, gate_biases);
  Weights weights({up, up_map}, {down, down_map}, rows);

  for (u32 row = blockIdx.x * kBlockRows; row < rows; row += gridDim.x * kBlockRows) {
    const auto own = LaneRowNumbers::from(row + warp_row, rows);
    Rows band;
    band.load(x, own);
    prefetch_rows<K>(cond, sharing.shared_rows(own));
    if constexpr (RESIDUAL) prefetch_rows<C>(residual, own);
    prefetch_rows<C>(x, LaneRowNumbers::from(row + gridDim.x * kBlockRows + warp_row, rows));
    band.ready_for<Product>();
    Band<T, K, PADDED_C> conditions;
    Sums<PADDED_C> results = {};
    add_transition<kChunks - kGateChunks>(results, band, weights,
                                          [&] { conditions.load(cond, sharing.shared_rows(own)); });

    conditions.ready_for<Product>();
#pragma unroll
    for (int chunk = 0; chunk < kGateChunks; ++chunk) {
      Sums<2 * CHUNK> gates;
      Product::start(gates, conditions.steps, weights.acquire().up, false);
      Product::finish(gates);
      weights.release();
      gate_panel.add_biases(gates, biases, chunk);
#pragma unroll
      for (int index = 0; index < CHUNK; ++index) results[chunk * CHUNK + index] *= sigmoid(gates[index]);
    }
    OutputPieces<T, C, PADDED_C> out{own, 0};
    if constexpr (RESIDUAL) out.load_residual(residual);
    out.store<RESIDUAL>(y, C, results);
  }
}
