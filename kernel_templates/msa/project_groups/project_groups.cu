// y = scale * (LN(x) w^T + bias) in one pass over x, with each group of WIDTH output channels at a stride of its own.
// The weights are packed in lane order, with the groups PITCH apart.
#include "device/band/panel.cuh"

using namespace warpkiln;
using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using Rows = Band<T, K, PADDED_K>;
using Weights = Tile<T, COLUMNS, PADDED_K>;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    project_groups(T* y, i64 y_batch_stride, i64 y_outer_stride, i64 y_inner_stride, i64 y_group_stride, const T* x,
                   i64 x_batch_stride, i64 x_outer_stride, i64 x_inner_stride, const float* scales,
                   i64 scale_batch_stride, i64 scale_outer_stride, i64 scale_inner_stride, const T* weights,
                   const float* biases, const PARAM_T* norm_weight, const PARAM_T* norm_bias, float eps, u32 rows,
                   u32 outer, u32 inner) {
  follow_earlier_kernels();
  const PanelWalk<PADDED_N, PANEL, COLUMNS, WARPGROUPS> walk;
  const RowGrid grid{rows, outer, inner, outer, inner};
  const GridStrides x_strides{x_batch_stride, x_outer_stride, x_inner_stride};
  const Weights panel{shared_base()};
  const u32 panel_biases = panel[PANEL / COLUMNS].address;
  const NormTable table{panel_biases + 4 * PANEL};

  auto next = walk.prefetch_strided<K>(x, x_strides, grid, walk.first_row);
  walk.load_weights(panel, weights);
  if constexpr (BIASED) walk.load_biases(panel_biases, biases);
  if constexpr (AFFINE) Rows::fill_table<THREADS>(table, norm_weight, norm_bias);
  walk.wait_for_panel<WGMMA>();

  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    Rows band;
    band.load(next);
    T* targets[2];
    float scale[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const GridPlace place = walk.place(grid, row, half);
      const GridStrides scale_strides{scale_batch_stride, scale_outer_stride, scale_inner_stride};
      targets[half] = place.exists ? y + place.offset({y_batch_stride, y_outer_stride, y_inner_stride}) : nullptr;
      scale[half] = SCALED && place.exists ? scales[place.offset(scale_strides)] : 1.0F;
    }
    next = walk.prefetch_strided<K>(x, x_strides, grid, row + walk.row_step);
    band.normalise<NormKind::layer, AFFINE>(table, eps);
    band.ready_for<Product>();
#pragma unroll 1
    for (int tile = 0; tile < walk.tiles; ++tile) {
      Sums<COLUMNS> sums;
      Product::start(sums, band.steps, panel[tile], false);
      Product::finish(sums);
      if constexpr (BIASED) walk.add_biases(sums, panel_biases, tile);
#pragma unroll
      for (int piece = 0; piece < 2 * COLUMNS / GROUP; ++piece) {
        const int half = piece % 2;
        const u32 column = walk.first_column + tile * COLUMNS + piece_column<T>(piece / 2);
        const auto result =
            Piece<T>::of([&](int index) { return scale[half] * sums[sum_index<T>(piece / 2, half, index)]; });
        if (targets[half] == nullptr || column >= GROUPS * PITCH || column % PITCH >= WIDTH) continue;
        result.store(targets[half] + column / PITCH * y_group_stride + column % PITCH);
      }
    }
  }
}
