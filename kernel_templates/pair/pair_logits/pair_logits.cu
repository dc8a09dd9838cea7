// y[head, u, v] = norm(z[u, v]) w^T + b - inf (1 - mask[v]) in one pass over z. The norm's own weights are folded into
// w and b. A warpgroup turns each tile through shared memory, in two buffers by turns.
#include "device/band/panel.cuh"
#include "device/launch_order.cuh"
#include "pair/logits.cuh"

using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using Rows = Band<T, K, PADDED_K>;
using Weights = Tile<T, COLUMNS, PADDED_K>;

inline constexpr int kTurnedPitch = 4 * (kWarpgroupRows + 4);  // Bytes. The padding parts a quad's banks.

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    pair_logits(WARPKILN_LOGIT_PARAMETERS, const T* z, i64 z_batch_stride, i64 z_outer_stride, i64 z_inner_stride,
                const T* weights, const float* biases, float eps, u32 rows, u32 outer, u32 inner, u32 independent) {
  const PanelWalk<PADDED_N, PANEL, COLUMNS, WARPGROUPS> walk;
  const LogitWriter writer = WARPKILN_LOGIT_WRITER;
  const RowGrid grid{rows, outer, inner, outer, inner};
  const GridStrides z_strides{z_batch_stride, z_outer_stride, z_inner_stride};
  const Weights panel{shared_base()};
  const u32 panel_biases = panel[PANEL / COLUMNS].address;
  const u32 turned = panel_biases + 4 * PANEL + 2 * walk.warpgroup * COLUMNS * kTurnedPitch;

  auto next = walk.prefetch_strided<K>(z, z_strides, grid, walk.first_row);
  const InTurn in_turn(independent);  // The first rows come while the weights are being packed.
  walk.load_weights(panel, weights);
  walk.load_biases(panel_biases, biases);
  walk.wait_for_panel<WGMMA>();

  int turn = 0;
  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    Rows band;
    band.load(next);
    next = walk.prefetch_strided<K>(z, z_strides, grid, row + walk.row_step);
    if constexpr (NORM != NORM_none) band.normalise<static_cast<NormKind>(NORM), false>({}, eps);
    band.ready_for<Product>();
    const int own_row = threadIdx.x % kWarpgroupRows;
    const GridPlace place = grid.at(row + own_row);
#pragma unroll 1
    for (int tile = 0; tile < walk.tiles; ++tile, turn ^= 1) {
      Sums<COLUMNS> sums;
      Product::start(sums, band.steps, panel[tile], false);
      Product::finish(sums);
      walk.add_biases(sums, panel_biases, tile);
      const u32 buffer = turned + turn * COLUMNS * kTurnedPitch;
#pragma unroll
      for (int index = 0; index < COLUMNS / 2; ++index) {
        const int column = index / 4 * 8 + lane_id() % 4 * 2 + index % 2;
        shared_at<float>(buffer + column * kTurnedPitch + 4 * (walk.warp_row + lane_id() / 4 + index / 2 % 2 * 8)) =
            sums[index];
      }
      walk.sync_warpgroup();
      const int first = walk.first_column + tile * COLUMNS;
      writer.write(place, first + warp_id() / 2 % 2, 2, min(first + COLUMNS, N), [&](int column) {
        return shared_at<float>(buffer + (column - first) * kTurnedPitch + 4 * own_row);
      });
    }
  }
}
