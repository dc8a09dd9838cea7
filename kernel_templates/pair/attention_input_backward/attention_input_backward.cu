// A row of `grads` holds the gradients of q, k, v and the gate, N of each, and 16 of the bias. All go back through
// their weights and the norm. For the weights' gradients it also writes n = LN(x). A block's row of `parts` has its
// sums for the norm's weight and bias.
#include "common/band_sums.cuh"
#include "device/band/panel.cuh"

constexpr int kLayers = 4;
constexpr int kHeads = 16;
constexpr int kGradsStride = kLayers * N + kHeads;

using Product = Multiplier<T, Precision::native, true, true>;
using Rows = Band<T, C, PADDED_C>;
using Weights = Tile<T, PADDED_N, PADDED_C>;
using BiasWeights = Tile<T, 2 * kHeads, PADDED_C>;
using NormSums = BlockSums<2, SUMS_OFFSET>;

template <class Incoming>
WARPKILN_INLINE void load_columns(Incoming& band, const T* first, LaneRowNumbers rows) {
#pragma unroll
  for (int half = 0; half < 2; ++half) band.load_row(half, rows.address<kGradsStride>(first, half), rows.of[half] >= 0);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_input_backward(T* grad_x, T* n, float* parts, const T* grads, const T* residual, const T* x,
                             const T* weights, const T* bias_weights, const PARAM_T* norm_weight,
                             const PARAM_T* norm_bias, float eps, u32 rows) {
  constexpr int kColumns = kLayers * PADDED_N;
  const PanelWalk<kColumns, kColumns, PADDED_N, WARPGROUPS> walk;
  const Weights panel{shared_base()};
  const BiasWeights bias_panel{panel[kLayers].address};
  const NormTable table{bias_panel[1].address};
  // Only half of a row, or L2 would drop some of it before it is read.
  const auto prefetch_band = [&](u32 row) {
    const auto next = LaneRowNumbers::from(row + walk.warp_row, rows);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (next.of[half] >= 0) prefetch_row<2 * N>(next.address<kGradsStride>(grads, half));
    }
  };

  follow_earlier_kernels();
  walk.load_weights(panel, weights);
  load_whole_tile_async<THREADS>(bias_panel, bias_weights, PADDED_C, threadIdx.x);
  prefetch_band(walk.first_row);
  if constexpr (AFFINE) Rows::fill_table<THREADS>(table, norm_weight, norm_bias);
  NormSums::clear();
  walk.wait_for_panel<true>();

  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    const auto own = LaneRowNumbers::from(row + walk.warp_row, rows);
    Band<T, N, PADDED_N> incoming[kLayers];
    Band<T, kHeads, 2 * kHeads> of_bias;
#pragma unroll
    for (int layer = 0; layer < kLayers; ++layer) load_columns(incoming[layer], grads + layer * N, own);
    load_columns(of_bias, grads + kLayers * N, own);
    prefetch_rows<C>(x, own);
    if constexpr (RESIDUAL) prefetch_rows<C>(residual, own);
    Values grad_n;
#pragma unroll
    for (int layer = 0; layer < kLayers; ++layer)
      Product::start<true>(grad_n, incoming[layer].steps, panel[layer], layer > 0);
    Product::start<true>(grad_n, of_bias.steps, bias_panel, true);
    Product::finish(grad_n);

    Rows band;
    band.load(x, own);
    prefetch_band(row + walk.row_step);
    band.normalise<NormKind::layer, AFFINE>(table, eps);
    band.store(n, own);
    walk.sync_warpgroup();  // Or ptxas puts off those stores, and spills.
    Values values;
    read_rows(x, own, [&](int at, float element) { values[at] = element; });
    NormSums::undo_norm<AFFINE>(values, own, eps, grad_n, table);
    if constexpr (RESIDUAL) read_rows(residual, own, [&](int at, float element) { values[at] += element; });
    if (grad_x != nullptr) write_rows(grad_x, own, [&](int at) { return values[at]; });
  }
  walk.sync_warpgroup();  // Or racecheck loses track of a warpgroup that has long been waiting at the next barrier.
  NormSums::store(parts);
}
