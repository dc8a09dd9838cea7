// y = residual + scale * ((sigmoid(gate) * x) w^T), for rows that fit in registers. The samples share the rows of the
// scale. The weights are packed in lane order.
#include "common/samples.cuh"
#include "device/band/panel.cuh"

using namespace warpkiln;
using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using Rows = Band<T, K, PADDED_K>;
using Weights = Tile<T, COLUMNS, PADDED_K>;
using Pieces = OutputPieces<T, N, COLUMNS>;

WARPKILN_INLINE void load_gated(Rows& band, const T* x, const T* gate, LaneRowNumbers rows) {
  Rows gates;
  gates.load(gate, rows);
  band.load(x, rows);
#pragma unroll
  for (int word = 0; word < 4 * Rows::kSteps; ++word) {
    u32& value = band.steps[word / 4][word % 4];
    const auto gated = [&](int index) {
      return sigmoid(unpack<T>(gates.steps[word / 4][word % 4], index)) * unpack<T>(value, index);
    };
    value = sizeof(T) == 4 ? __float_as_uint(gated(0)) : pack_pair<T>(gated(0), gated(1));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gated_rows(T* y, const T* x, const T* gate, const T* weights, const T* scale, const T* residual, u32 rows,
               u32 samples, u32 length) {
  follow_earlier_kernels();
  const PanelWalk<PADDED_N, PANEL, COLUMNS, WARPGROUPS> walk;
  const Weights panel{shared_base()};

  const auto prefetch = [&](u32 row) {
    const auto next = LaneRowNumbers::from(row + walk.warp_row, rows);
    prefetch_rows<K>(gate, next);
    prefetch_rows<K>(x, next);
  };
  prefetch(walk.first_row);
  walk.load_weights(panel, weights);
  walk.wait_for_panel<WGMMA>();

  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    const auto own = LaneRowNumbers::from(row + walk.warp_row, rows);
    if constexpr (RESIDUAL) prefetch_rows<N>(residual, own);
    Rows band;
    load_gated(band, x, gate, own);
    prefetch(row + walk.row_step);
    band.ready_for<Product>();
    const LaneRowNumbers shared = Samples{samples, length}.shared_rows(own);
#pragma unroll 1
    for (int tile = 0; tile < walk.tiles; ++tile) {
      Sums<COLUMNS> sums;
      Pieces out{own, walk.first_column + tile * COLUMNS};
      Pieces scales{shared, out.first_column};
      if constexpr (RESIDUAL) out.load_residual(residual);
      if constexpr (SCALED) scales.load_residual(scale);
      Product::start(sums, band.steps, panel[tile], false);
      Product::finish(sums);
#pragma unroll
      for (int element = 0; element < COLUMNS / 2 && SCALED; ++element) {
        const int piece = element / Piece<T>::kSize;
        const int index = element % Piece<T>::kSize;
        sums[sum_index<T>(piece / 2, piece % 2, index)] *= scales.residual[piece][index];
      }
      out.store<RESIDUAL>(y, N, sums);
    }
  }
}
