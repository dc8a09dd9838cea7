// y = norm(x) w^T + bias + residual, in one pass over x. The weights are packed in lane order.
#include "device/band/panel.cuh"
#include "device/launch_order.cuh"

using namespace warpkiln;
using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using Rows = Band<T, K, PADDED_K>;
using Weights = Tile<T, COLUMNS, PADDED_K>;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    project_rows(T* y, i64 y_stride, const T* x, const T* weights, const float* biases, const T* residual,
                 const PARAM_T* norm_weight, const PARAM_T* norm_bias, float eps, int rows, u32 independent) {
  const PanelWalk<PADDED_N, PANEL, COLUMNS, WARPGROUPS> walk;
  const Weights panel{shared_base()};
  const u32 panel_biases = panel[PANEL / COLUMNS].address;
  const NormTable table{panel_biases + 4 * PANEL};

  auto next = LaneRowNumbers::from(walk.first_row + walk.warp_row, rows);
  prefetch_rows<K>(x, next);
  const InTurn in_turn(independent);  // The first rows come while the weights are being packed.
  walk.load_weights(panel, weights);
  if constexpr (BIASED) walk.load_biases(panel_biases, biases);
  if constexpr (AFFINE) Rows::fill_table<THREADS>(table, norm_weight, norm_bias);
  walk.wait_for_panel<WGMMA>();

  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    const LaneRowNumbers own = next;
    next = LaneRowNumbers::from(row + walk.row_step + walk.warp_row, rows);
    Rows band;
    band.load(x, own);
    prefetch_rows<K>(x, next);
    if constexpr (RESIDUAL) prefetch_rows<N>(residual, own);
    if constexpr (NORM != NORM_none) band.normalise<static_cast<NormKind>(NORM), AFFINE>(table, eps);
    band.ready_for<Product>();
#pragma unroll 1
    for (int tile = 0; tile < walk.tiles; ++tile) {
      Sums<COLUMNS> sums;
      OutputPieces<T, N, COLUMNS> out{own, walk.first_column + tile * COLUMNS};
      if constexpr (RESIDUAL) out.load_residual(residual);
      Product::start(sums, band.steps, panel[tile], false);
      Product::finish(sums);
      if constexpr (BIASED) walk.add_biases(sums, panel_biases, tile);
      out.store<RESIDUAL>(y, y_stride, sums);
    }
  }
}
