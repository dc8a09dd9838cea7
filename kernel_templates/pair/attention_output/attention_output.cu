// y = x + (sigmoid(LN(x) g^T + b) * o) w^T + b. The gate is made here, since x is read anyway.
#include "device/band/panel.cuh"

using namespace warpkiln;
using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using GateRows = Band<T, C, PADDED_C>;
using ValueRows = Band<T, N, PADDED_N>;
using GateWeights = Tile<T, COLUMNS, PADDED_C>;
using ValueWeights = Tile<T, COLUMNS, PADDED_N>;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_output(T* y, const T* x, const T* o, const T* gate_weights, const T* value_weights,
                     const float* gate_biases, const float* value_biases, const PARAM_T* norm_weight,
                     const PARAM_T* norm_bias, float eps, u32 rows) {
  const PanelWalk<PADDED_N, PADDED_N, COLUMNS, WARPGROUPS> gate_walk;
  const PanelWalk<PADDED_C, PADDED_C, COLUMNS, WARPGROUPS> walk;
  const GateWeights gate_panel{shared_base()};
  const ValueWeights value_panel{gate_panel[PADDED_N / COLUMNS].address};
  const u32 panel_biases = value_panel[PADDED_C / COLUMNS].address;
  const NormTable table{panel_biases + 4 * (PADDED_N + PADDED_C)};

  // These were all complete when the attention started.
  auto next = LaneRowNumbers::from(walk.first_row + walk.warp_row, rows);
  prefetch_rows<C>(x, next);
  gate_walk.load_weights(gate_panel, gate_weights);
  walk.load_weights(value_panel, value_weights);
  if constexpr (BIASED) {
    gate_walk.load_biases(panel_biases, gate_biases);
    walk.load_biases(panel_biases + 4 * PADDED_N, value_biases);
  }
  if constexpr (AFFINE) GateRows::fill_table<THREADS>(table, norm_weight, norm_bias);
  walk.wait_for_panel<WGMMA>();
  follow_earlier_kernels();

  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    const LaneRowNumbers own = next;
    GateRows gate_rows;
    ValueRows value_rows;
    gate_rows.load(x, own);
    value_rows.load(o, own);
    next = LaneRowNumbers::from(row + walk.row_step + walk.warp_row, rows);
    prefetch_rows<C>(x, next);
    prefetch_rows<N>(o, next);
    gate_rows.normalise<NormKind::layer, AFFINE>(table, eps);
    gate_rows.ready_for<Product>();
#pragma unroll
    for (int tile = 0; tile < PADDED_N / COLUMNS; ++tile) {
      Sums<COLUMNS> gates;
      Product::start(gates, gate_rows.steps, gate_panel[tile], false);
      Product::finish(gates);
      if constexpr (BIASED) walk.add_biases(gates, panel_biases, tile);
#pragma unroll
      for (int pair = 0; pair < COLUMNS / 4; ++pair) {
        u32& word = value_rows.steps[tile * COLUMNS / 16 + pair / 4][pair % 4];
        word = pack_pair<T>(sigmoid(gates[2 * pair]) * unpack<T>(word, 0),
                            sigmoid(gates[2 * pair + 1]) * unpack<T>(word, 1));
      }
    }
#pragma unroll 1
    for (int tile = 0; tile < PADDED_C / COLUMNS; ++tile) {
      Sums<COLUMNS> sums;
      OutputPieces<T, C, COLUMNS> out{own, tile * COLUMNS};
      if constexpr (RESIDUAL) out.load_residual(x);
      Product::start(sums, value_rows.steps, value_panel[tile], false);
      Product::finish(sums);
      if constexpr (BIASED) walk.add_biases(sums, panel_biases + 4 * PADDED_N, tile);
      out.store<RESIDUAL>(y, C, sums);
    }
  }
}
