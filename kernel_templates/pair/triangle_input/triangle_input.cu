// out[channel, row] = mask * sigmoid(n g^T + b) * (n p^T + b) with n = LN(x): the operands of the triangle contraction.
// Its rows are those of the padded grid, and zero in the padding. The weights are packed in pairs, unless the
// two raw matrices are given.
//
// A warpgroup turns each tile through shared memory, in two buffers by turns so that one barrier a tile is enough.
#include "device/band/raw_weights.cuh"
#include "device/gemm/epilogue.cuh"

using namespace warpkiln;
using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using Rows = Band<T, K, PADDED_K>;
using Weights = Tile<T, COLUMNS, PADDED_K>;
using Turned = Tile<T, COLUMNS / 2, kWarpgroupRows>;

/// A finite divisor whose reciprocal is flushed to zero.
constexpr float kShut = 3e38F;

/// sigmoid(gate) / divisor, at the cost of the sigmoid alone.
WARPKILN_INLINE float sigmoid_over(float gate, float divisor) {
  return fast_reciprocal(fmaf(fast_exp2(-kLog2E * gate), divisor, divisor));
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    triangle_input(T* out, const T* x, const T* weights, const T* raw_gates, const T* raw_values, const float* biases,
                   const PARAM_T* norm_weight, const PARAM_T* norm_bias, const MASK_T* mask, i64 mask_batch_stride,
                   i64 mask_outer_stride, i64 mask_inner_stride, float eps, u32 rows, u32 length, u32 padded_length) {
  const PanelWalk<2 * PADDED_N, PANEL, COLUMNS, WARPGROUPS> walk;
  const RowGrid grid{rows, length, length, padded_length, padded_length};
  const Weights panel{shared_base()};
  const Turned turned{panel[PANEL / COLUMNS].address};
  const u32 panel_biases = turned[2 * WARPGROUPS].address;
  const NormTable table{panel_biases + 4 * PANEL};

  Rows band;
  MASK_T kept[2];
  const auto load_rows = [&](u32 row) {
    const LaneRowNumbers own = walk.unpadded(grid, row);
    band.load(x, own);
#pragma unroll
    for (int half = 0; half < 2 && MASKED; ++half) {
      const i64 offset = walk.place(grid, row, half).offset({mask_batch_stride, mask_outer_stride, mask_inner_stride});
      kept[half] = mask[own.of[half] >= 0 ? offset : 0];
    }
    return own;
  };
  prefetch_rows<K>(x, walk.unpadded(grid, walk.first_row));
  prefetch_rows<K>(x, walk.unpadded(grid, walk.first_row + walk.row_step));
  if (AFFINE && threadIdx.x * 8 < K && blockIdx.x == 0) {
    if (norm_weight != nullptr) prefetch_to_l2(norm_weight + threadIdx.x * 8);
    if (norm_bias != nullptr) prefetch_to_l2(norm_bias + threadIdx.x * 8);
  }
  const bool raw = TAKES_RAW && raw_gates != nullptr;
  if (raw) {
    prefetch_matrix<THREADS>(raw_gates, N * K);
    prefetch_matrix<THREADS>(raw_values, N * K);
  }
  follow_earlier_kernels();
  if (!raw) walk.load_weights(panel, weights);
  LaneRowNumbers own = load_rows(walk.first_row);
  if (raw) {
    load_raw_weights<K, true>(walk, panel, [&](u32 column) {
      const u32 channel = column / (2 * GROUP) * GROUP + column % GROUP;
      return channel < N ? (column / GROUP % 2 == 0 ? raw_gates : raw_values) + channel * K : nullptr;
    });
  }
  if constexpr (BIASED) walk.load_biases(panel_biases, biases);
  if constexpr (AFFINE) Rows::fill_table<THREADS>(table, norm_weight, norm_bias);
  walk.wait_for_panel<WGMMA>();

  int turn = 0;
  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    float divisor[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float keep = own.of[half] < 0 ? 0.0F : MASKED ? float(kept[half]) : 1.0F;
      divisor[half] = keep == 0 ? kShut : fast_reciprocal(keep);
    }
    band.normalise<NormKind::layer, AFFINE>(table, eps);
    band.ready_for<Product>();
    prefetch_rows<K>(x, walk.unpadded(grid, row + walk.row_step));
#pragma unroll 1
    for (int tile = 0; tile < walk.tiles; ++tile, turn ^= 1) {
      Sums<COLUMNS> sums;
      Product::start(sums, band.steps, panel[tile], false);
      Product::finish(sums);
      if (tile == walk.tiles - 1) own = load_rows(row + walk.row_step);
      if constexpr (BIASED) walk.add_biases(sums, panel_biases, tile);
      Sums<COLUMNS / 2> results;
#pragma unroll
      for (int index = 0; index < COLUMNS / 4; ++index) {
        results[index] = sigmoid_over(sums[gate_index<T>(index)], divisor[index / 2 % 2]) * sums[value_index<T>(index)];
        if constexpr (sizeof(T) == 4) results[index] = round_to_tf32(results[index]);  // As `wgmma` needs it next.
      }
      const Turned buffer = turned[2 * walk.warpgroup + turn];
      stage_output<true>(buffer, results, walk.warp_row, 0);
      const int channel = (walk.first_column + tile * COLUMNS) / 2;
      walk.sync_warpgroup();
      const Window<T> window{out + i64{channel} * rows + row, rows, N % (COLUMNS / 2) == 0 ? COLUMNS : N - channel,
                             kWarpgroupRows};
      store_tile<kWarpgroupThreads, true>(window, buffer, threadIdx.x % kWarpgroupThreads);
    }
  }
}
