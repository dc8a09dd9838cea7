// y = residual + sigmoid(cond g^T + bias) * ((silu(x a^T) * (x b^T)) s^T), where the samples share the rows of cond.
//
// The rows of g follow those of a and b in `up`, so the stream brings them as its last chunks, by when cond can have
// the registers of x. HIDDEN counts those chunks too.
#include "common/samples.cuh"
#include "pair/transition.cuh"
#include "pair/transition_forward.cuh"

using Weights = WeightStream<2>;

inline constexpr int kGateChunks = PADDED_C / (2 * CHUNK);

/// Writes a chunk of a, b and their gated product into rows that have the three side by side.
WARPKILN_INLINE void keep_factors(T* factors, LaneRowNumbers rows, int chunk, const Sums<2 * CHUNK>& pairs,
                                  const Sums<CHUNK>& hidden) {
  if constexpr (KEPT > 0) {
    Sums<CHUNK> gates;
    Sums<CHUNK> values;
#pragma unroll
    for (int index = 0; index < CHUNK / 2; ++index) {
      gates[index] = pairs[gate_index<T>(index)];
      values[index] = pairs[value_index<T>(index)];
    }
    if (chunk * CHUNK >= KEPT) return;
    const OutputPieces<T, KEPT, CHUNK> out{rows, chunk * CHUNK};
    out.store<false>(factors, 3 * KEPT, gates);
    out.store<false>(factors + KEPT, 3 * KEPT, values);
    out.store<false>(factors + 2 * KEPT, 3 * KEPT, hidden);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    conditioned_rows(const __grid_constant__ TensorMap up_map, const __grid_constant__ TensorMap down_map, T* y,
                     T* factors, T* update, const T* x, const T* cond, const T* up, const T* down,
                     const float* gate_biases, const T* residual, u32 rows, u32 samples, u32 length) {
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
    const auto prefetch_rest = [&] {
      prefetch_rows<K>(cond, sharing.shared_rows(own));
      if constexpr (RESIDUAL) prefetch_rows<C>(residual, own);
    };
    if constexpr (KEPT == 0) prefetch_rest();
    band.ready_for<Product>();
    Band<T, K, PADDED_C> conditions;
    Sums<PADDED_C> results = {};
    add_transition<Product, CHUNK, kChunks - kGateChunks>(
        results, band, weights, [&] { conditions.load(cond, sharing.shared_rows(own)); },
        [&](int chunk, const Sums<2 * CHUNK>& pairs, const Sums<CHUNK>& hidden) {
          // Any sooner, and the factors would push these out of L2 again.
          if (KEPT > 0 && chunk == kChunks - kGateChunks - 2) prefetch_rest();
          keep_factors(factors, own, chunk, pairs, hidden);
        });
    prefetch_rows<C>(x, LaneRowNumbers::from(row + gridDim.x * kBlockRows + warp_row, rows));
    if constexpr (KEEPS_UPDATE) OutputPieces<T, C, PADDED_C>{own, 0}.store<false>(update, C, results);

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
