// The backward of triangle_output as far as its products. It replaces t, [channel, row], by its gradient. For the
// weights' gradients it writes m = LN(t), and the gradients of the gate's logits and of the value. Each of
// these has a row for the padding too. A block's row of `parts` has its sums for the weight and bias of t's norm.
#include "common/band_sums.cuh"
#include "device/gemm/epilogue.cuh"
#include "pair/turned_channels.cuh"

using Product = Multiplier<T, Precision::native, true, true>;
using GateRows = Band<T, K, PADDED_K>;
using ValueRows = Band<T, C, PADDED_C>;
using GateWeights = Tile<T, COLUMNS, PADDED_K>;
using ValueWeights = Tile<T, COLUMNS, PADDED_C>;
using Contracted = TurnedChannels<T, PADDED_C>;
using Pieces = OutputPieces<T, K, COLUMNS>;
using NormSums = BlockSums<2, SUMS_OFFSET>;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    triangle_output_backward(T* t, T* m, T* grad_gate, T* grad_value, float* parts, const T* grad_y, const T* x,
                             const T* gate_weights, const T* value_weights, const float* gate_biases,
                             const float* value_biases, const PARAM_T* x_norm_weight, const PARAM_T* x_norm_bias,
                             const PARAM_T* t_norm_weight, const PARAM_T* t_norm_bias, const T* dropout,
                             i64 dropout_batch_stride, i64 dropout_outer_stride, i64 dropout_inner_stride,
                             i64 dropout_channel_stride, float eps, u32 rows, u32 length, u32 padded_length) {
  const PanelWalk<PADDED_K, PADDED_K, COLUMNS, WARPGROUPS> walk;
  const RowGrid grid{rows, length, length, padded_length, padded_length};
  const GateWeights gate_panel{shared_base()};
  const ValueWeights value_panel{gate_panel[PADDED_K / COLUMNS].address};
  const Contracted all_buffers{value_panel[PADDED_K / COLUMNS].address};
  const Contracted buffers = all_buffers[2 * walk.warpgroup];
  const u32 panel_biases = all_buffers[2 * WARPGROUPS].tile.address;
  const NormTable x_table{panel_biases + 8 * PADDED_K};
  const NormTable t_table{x_table.address + GateRows::kTableBytes};

  const auto request = [&](u32 row, int turn) {
    if (row >= rows) return;
    buffers[turn].start_loading({t + row, rows, C});
    commit_async_copies();
  };
  follow_earlier_kernels();
  walk.load_weights(gate_panel, gate_weights);
  walk.load_weights(value_panel, value_weights);
  request(walk.first_row, 0);
  GateRows gate_rows;
  LaneRowNumbers next = walk.unpadded(grid, walk.first_row);
  gate_rows.load(x, next);
  if constexpr (BIASED) {
    walk.load_biases(panel_biases, gate_biases);
    walk.load_biases(panel_biases + 4 * PADDED_K, value_biases);
  }
  if constexpr (AFFINE) {
    GateRows::fill_table<THREADS>(x_table, x_norm_weight, x_norm_bias);
    ValueRows::fill_table<THREADS>(t_table, t_norm_weight, t_norm_bias);
  }
  NormSums::clear();
  walk.wait_for_panel<true>();

  int turn = 0;
  for (u32 row = walk.first_row; row < rows; row += walk.row_step, turn ^= 1) {
    const LaneRowNumbers own = next;
    const auto padded = LaneRowNumbers::from(row + walk.warp_row, rows);
    ValueRows value_rows;
    prefetch_rows<K>(grad_y, own);
    wait_async_copies<0>();
    walk.sync_warpgroup();
    request(row + walk.row_step, turn ^ 1);
    buffers[turn].read(value_rows.steps, walk.warp_row);
    value_rows.normalise<NormKind::layer, AFFINE>(t_table, eps);
    value_rows.store(m, padded);
    gate_rows.normalise<NormKind::layer, AFFINE>(x_table, eps);

    Values grad_m = {};
#pragma unroll 1
    for (int tile = 0; tile < PADDED_K / COLUMNS; ++tile) {
      Sums<COLUMNS> gates;
      Sums<COLUMNS> values;
      Pieces incoming{own, tile * COLUMNS};
      incoming.load_residual(grad_y);
      Product::start(gates, gate_rows.steps, gate_panel[tile], false);
      Product::start(values, value_rows.steps, value_panel[tile], false);
      Product::finish(gates, values);
      if constexpr (BIASED) {
        walk.add_biases(gates, panel_biases, tile);
        walk.add_biases(values, panel_biases + 4 * PADDED_K, tile);
      }
#pragma unroll
      for (int piece = 0; piece < Pieces::kCount; ++piece) {
        const GridStrides strides{dropout_batch_stride, dropout_outer_stride, dropout_inner_stride};
        const T* scales = dropout + walk.place(grid, row, piece % 2).offset(strides);
#pragma unroll
        for (int index = 0; index < Piece<T>::kSize; ++index) {
          const int at = sum_index<T>(piece / 2, piece % 2, index);
          float grad = incoming.residual[piece][index];
          if (DROPOUT && incoming.exists(piece)) {
            grad *= float(scales[(incoming.column(piece) + index) * dropout_channel_stride]);
          }
          const auto [open, shut] = sigmoid_and_complement(gates[at]);
          gates[at] = grad * open * values[at] * shut;
          values[at] = grad * open;
        }
      }
      const Pieces out{padded, tile * COLUMNS};
      out.store<false>(grad_gate, K, gates);
      out.store<false>(grad_value, K, values);
      Fragment fragments[COLUMNS / Product::kStepDepth];
      Product::chain(fragments, values);
      Product::start<true>(grad_m, fragments, value_panel[tile], true);
      Product::finish(grad_m);
    }

    next = walk.unpadded(grid, row + walk.row_step);
    gate_rows.load(x, next);
    Values values;
    buffers[turn].read(value_rows.steps, walk.warp_row);
    value_rows.unpack_to(values);
    NormSums::undo_norm<AFFINE>(values, own, eps, grad_m, t_table);
    __syncwarp();
    stage_output<true>(buffers[turn].tile, values, walk.warp_row, 0);
    walk.sync_warpgroup();
    buffers[turn].store({t + row, rows, C});
  }
  NormSums::store(parts);
}
