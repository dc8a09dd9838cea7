// With n = LN(x): three planes q, k, v = n w^T, and bias[head, outer, inner] = log2(e) n w_bias^T, in one pass over x.
// Rows are taken in the order of the bias, and the planes keep the order of x.
#include "device/band/panel.cuh"

using namespace warpkiln;
using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using Rows = Band<T, C, PADDED_C>;
using Weights = Tile<T, COLUMNS, PADDED_C>;
using BiasWeights = Tile<T, 16, PADDED_C>;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_input(T* planes, T* bias, const T* x, const T* weights, const T* bias_weights, const PARAM_T* norm_weight,
                    const PARAM_T* norm_bias, float eps, u32 rows, u32 length, u32 bias_pitch) {
  constexpr int kPlaneTiles = PADDED_N / COLUMNS;
  const PanelWalk<3 * PADDED_N, 3 * PADDED_N, COLUMNS, WARPGROUPS> walk;
  const RowGrid grid{rows, length, length, length, length};
  const Weights panel{shared_base()};
  const BiasWeights bias_panel{panel[3 * kPlaneTiles].address};
  const NormTable table{bias_panel[1].address};
  const auto rows_of_x = [&](u32 row) {
    LaneRowNumbers numbers;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const GridPlace place = walk.place(grid, row, half);
      numbers.of[half] =
          grid.unpadded(SWAPPED ? GridPlace{place.batch, place.inner, place.outer, place.exists} : place);
    }
    return numbers;
  };

  LaneRowNumbers next = rows_of_x(walk.first_row);
  prefetch_rows<C>(x, next);
  follow_earlier_kernels();
  walk.load_weights(panel, weights);
  load_whole_tile_async<THREADS>(bias_panel, bias_weights, PADDED_C, threadIdx.x);
  if constexpr (AFFINE) Rows::fill_table<THREADS>(table, norm_weight, norm_bias);
  walk.wait_for_panel<WGMMA>();

  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    const LaneRowNumbers own = next;
    Rows band;
    band.load(x, own);
    next = rows_of_x(row + walk.row_step);
    band.normalise<NormKind::layer, AFFINE>(table, eps);
    band.ready_for<Product>();
    prefetch_rows<C>(x, next);
#pragma unroll 1
    for (int tile = 0; tile < 3 * kPlaneTiles; ++tile) {
      Sums<COLUMNS> sums;
      Product::start(sums, band.steps, panel[tile], false);
      Product::finish(sums);
      const OutputPieces<T, N, COLUMNS> out{own, tile % kPlaneTiles * COLUMNS};
      out.store<false>(planes + i64{rows} * (tile / kPlaneTiles * N), N, sums);
    }

    Sums<16> logits;
    Product::start(logits, band.steps, bias_panel, false);
    Product::finish(logits);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const GridPlace place = walk.place(grid, row, half);
      const i64 head_stride = i64{length} * bias_pitch;
      T* pair = bias + place.offset({HEADS * head_stride, bias_pitch, 1});
#pragma unroll
      for (int index = 0; index < 4; ++index) {
        const int head = index / 2 * 8 + lane_id() % 4 * 2 + index % 2;
        if (place.exists && head < HEADS)
          pair[head * head_stride] = kLog2E * logits[index / 2 * 4 + 2 * half + index % 2];
      }
    }
  }
}
