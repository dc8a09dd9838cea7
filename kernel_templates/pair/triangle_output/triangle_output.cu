// y = x + dropout * sigmoid(LN(x) g^T + b) * (LN(t) p^T + b), where t is [channel, row] over the padded grid.
//
// x goes straight to registers. t is turned through one buffer for each warpgroup, which is refilled as soon as it has
// been read. The weights are packed, unless the two raw matrices are given.
#include "device/band/raw_weights.cuh"

using namespace warpkiln;
using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using GateRows = Band<T, C, PADDED_C>;
using ValueRows = Band<T, HIDDEN, PADDED_HIDDEN, false>;
using GateWeights = Tile<T, COLUMNS, PADDED_C>;
using ValueWeights = Tile<T, COLUMNS, PADDED_HIDDEN>;
using Contracted = Tile<T, PADDED_HIDDEN, kWarpgroupRows>;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    triangle_output(T* y, const T* x, const T* t, const T* gate_weights, const T* value_weights, const T* raw_gates,
                    const T* raw_values, const float* gate_biases, const float* value_biases,
                    const PARAM_T* x_norm_weight, const PARAM_T* x_norm_bias, const PARAM_T* t_norm_weight,
                    const PARAM_T* t_norm_bias, const T* dropout, i64 dropout_batch_stride, i64 dropout_outer_stride,
                    i64 dropout_inner_stride, i64 dropout_channel_stride, float eps, u32 rows, u32 length,
                    u32 padded_length) {
  const PanelWalk<PADDED_C, PANEL, COLUMNS, WARPGROUPS> walk;
  const RowGrid grid{rows, length, length, padded_length, padded_length};
  const GateWeights gate_panel{shared_base()};
  const ValueWeights value_panel{gate_panel[PANEL / COLUMNS].address};
  const Contracted buffers{value_panel[PANEL / COLUMNS].address};
  const Contracted buffer = buffers[walk.warpgroup];
  const u32 panel_biases = buffers[WARPGROUPS].address;
  const NormTable x_table{panel_biases + 8 * PANEL};
  const NormTable t_table{x_table.address + GateRows::kTableBytes};

  const auto request = [&](u32 row) {
    if (row >= rows) return;
    load_tile_async<kWarpgroupThreads>(buffer, Window<const T>{t + row, rows, HIDDEN, kWarpgroupRows},
                                       threadIdx.x % kWarpgroupThreads);
    commit_async_copies();
    prefetch_rows<C>(x, walk.unpadded(grid, row));
  };
  // Only t comes from the launch before this one.
  prefetch_rows<C>(x, walk.unpadded(grid, walk.first_row));
  if (TAKES_RAW && raw_gates != nullptr) {
    prefetch_matrix<THREADS>(raw_values, C * HIDDEN);
    const auto rows_of = [](const T* matrix, int width) {
      return [=](int column) {
        const int channel = column_at_output<T>(column);
        return channel < C ? matrix + channel * width : nullptr;
      };
    };
    load_raw_weights<C, true>(walk, gate_panel, rows_of(raw_gates, C));
    load_raw_weights<HIDDEN, false>(walk, value_panel, rows_of(raw_values, HIDDEN));
  } else {
    walk.load_weights(gate_panel, gate_weights);
    walk.load_weights(value_panel, value_weights);
  }
  if constexpr (BIASED) {
    walk.load_biases(panel_biases, gate_biases);
    walk.load_biases(panel_biases + 4 * PANEL, value_biases);
  }
  if constexpr (AFFINE) {
    GateRows::fill_table<THREADS>(x_table, x_norm_weight, x_norm_bias);
    ValueRows::fill_table<THREADS>(t_table, t_norm_weight, t_norm_bias);
  }
  follow_earlier_kernels();
  request(walk.first_row);
  walk.wait_for_panel<WGMMA>();

  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    const LaneRowNumbers own = walk.unpadded(grid, row);
    GateRows gate_rows;
    ValueRows value_rows;
    gate_rows.load(x, own);
    wait_async_copies<0>();
    walk.sync_warpgroup();
#pragma unroll
    for (int step = 0; step < ValueRows::kSteps; ++step) {
      load_fragment<true>(value_rows.steps[step], buffer, walk.warp_row, step);
    }
    walk.sync_warpgroup();
    request(row + walk.row_step);
    value_rows.normalise<NormKind::layer, AFFINE>(t_table, eps);
    gate_rows.normalise<NormKind::layer, AFFINE>(x_table, eps);
    value_rows.ready_for<Product>();
    gate_rows.ready_for<Product>();

#pragma unroll 1
    for (int tile = 0; tile < walk.tiles; ++tile) {
      Sums<COLUMNS> gates;
      Sums<COLUMNS> values;
      OutputPieces<T, C, COLUMNS> out{own, walk.first_column + tile * COLUMNS};
      if constexpr (RESIDUAL) out.load_residual(x);
      Product::start(gates, gate_rows.steps, gate_panel[tile], false);
      Product::start(values, value_rows.steps, value_panel[tile], false);
      Product::finish(gates, values);
      if constexpr (BIASED) {
        walk.add_biases(gates, panel_biases, tile);
        walk.add_biases(values, panel_biases + 4 * PANEL, tile);
      }
#pragma unroll
      for (int index = 0; index < COLUMNS / 2; ++index) values[index] *= sigmoid(gates[index]);
#pragma unroll
      for (int piece = 0; piece < out.kCount && DROPOUT; ++piece) {
        if (!out.exists(piece)) continue;
        const GridStrides strides{dropout_batch_stride, dropout_outer_stride, dropout_inner_stride};
        const T* scales = dropout + walk.place(grid, row, piece % 2).offset(strides);
#pragma unroll
        for (int index = 0; index < Piece<T>::kSize; ++index) {
          values[sum_index<T>(piece / 2, piece % 2, index)] *=
              float(scales[(out.column(piece) + index) * dropout_channel_stride]);
        }
      }
      out.store<RESIDUAL>(y, C, values);
    }
  }
}
