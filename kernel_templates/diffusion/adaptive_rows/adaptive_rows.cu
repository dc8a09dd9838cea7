// y = sigmoid(c w_scale^T + bias) * LN(x) + c w_shift^T with c = LN(cond), for rows that fit in registers.
//
// x is read once for its moments, and again from the cache a tile at a time, so that it takes no registers meanwhile.
// The packed rows of w_shift follow those of w_scale.
#include "device/band/panel.cuh"

using namespace warpkiln;
using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using Conditions = Band<T, K, PADDED_K>;
using Weights = Tile<T, COLUMNS, PADDED_K>;
using WholeRows = OutputPieces<T, C, PADDED_C>;

/// The mean of `term(x)` over a lane's upper or lower row. The whole warp must call it.
template <class Term>
WARPKILN_INLINE float mean_of(const WholeRows& whole, int half, Term term) {
  float sum = 0;
#pragma unroll
  for (int piece = half; piece < WholeRows::kCount; piece += 2) {
    float part = 0;
#pragma unroll
    for (int index = 0; index < Piece<T>::kSize; ++index) part += term(whole.residual[piece][index]);
    sum += C == PADDED_C || whole.column(piece) < C ? part : 0.0F;
  }
  return quad_sum(sum) * (1.0F / C);
}

/// Of a lane's two rows.
struct Moments {
  float mean[2];
  float rstd[2];

  WARPKILN_INLINE Moments(const T* x, LaneRowNumbers rows, float eps) {
    WholeRows whole{rows, 0};
    whole.load_residual(x);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float centre = mean[half] = mean_of(whole, half, [](float value) { return value; });
      rstd[half] = rsqrtf(mean_of(whole, half, [&](float value) { return (value - centre) * (value - centre); }) + eps);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    adaptive_rows(T* y, const T* x, const T* cond, const T* weights, const float* biases, const PARAM_T* norm_weight,
                  float eps, u32 rows) {
  follow_earlier_kernels();
  const PanelWalk<PADDED_C, PANEL, COLUMNS, WARPGROUPS> walk;
  const Weights scale_panel{shared_base()};
  const Weights shift_panel = scale_panel[PANEL / COLUMNS];
  const u32 panel_biases = shift_panel[PANEL / COLUMNS].address;
  const NormTable table{panel_biases + 4 * PANEL};

  const auto prefetch = [&](u32 row) {
    const auto next = LaneRowNumbers::from(row + walk.warp_row, rows);
    prefetch_rows<C>(x, next);
    prefetch_rows<K>(cond, next);
  };
  prefetch(walk.first_row);
  walk.load_weights(scale_panel, weights);
  walk.load_weights(shift_panel, weights + PADDED_C * PADDED_K);
  walk.load_biases(panel_biases, biases);
  if constexpr (AFFINE) Conditions::fill_table<THREADS, PARAM_T>(table, norm_weight, nullptr);
  walk.wait_for_panel<WGMMA>();

  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    const auto own = LaneRowNumbers::from(row + walk.warp_row, rows);
    const Moments moments(x, own, eps);
    Conditions band;
    band.load(cond, own);
    prefetch(row + walk.row_step);
    band.normalise<NormKind::layer, AFFINE>(table, eps);
    band.ready_for<Product>();
#pragma unroll 1
    for (int tile = 0; tile < walk.tiles; ++tile) {
      Sums<COLUMNS> scales;
      Sums<COLUMNS> results;
      OutputPieces<T, C, COLUMNS> out{own, walk.first_column + tile * COLUMNS};
      out.load_residual(x);
      Product::start(scales, band.steps, scale_panel[tile], false);
      Product::start(results, band.steps, shift_panel[tile], false);
      Product::finish(scales, results);
      walk.add_biases(scales, panel_biases, tile);
#pragma unroll
      for (int element = 0; element < COLUMNS / 2; ++element) {
        const int piece = element / Piece<T>::kSize;
        const int index = element % Piece<T>::kSize;
        const int at = sum_index<T>(piece / 2, piece % 2, index);
        const float normed = (out.residual[piece][index] - moments.mean[piece % 2]) * moments.rstd[piece % 2];
        results[at] = fmaf(sigmoid(scales[at]), normed, results[at]);
      }
      out.store<false>(y, C, results);
    }
  }
}
