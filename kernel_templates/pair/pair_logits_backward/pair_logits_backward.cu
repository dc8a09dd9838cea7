// From the gradient of a pair bias's projection to that of z, in one pass: g = grads w, and with n the normalised z and
// r its scale, grad_z = r (g - mean(g) - n mean(g n)). With SUMS it leaves each block's part of the gradients of
// w and the bias; otherwise it can write n, for a product to make them from. grad_z may be
// null. For 16-bit types, whose tiles can be read transposed.
#include "device/band/panel.cuh"
#include "device/launch_order.cuh"
#include "pair/head_gradients.cuh"

using namespace warpkiln;
using Product = Multiplier<T, Precision::native, WGMMA, true>;
using Rows = Band<T, K, PADDED_K>;
using Weights = SnugTile<T, PADDED_N, PADDED_K>;

/// Turns g into grad_z. Sums 8 s + 2 w and the next have the columns of word w of step s.
WARPKILN_INLINE void through_norm(Sums<PADDED_K>& sums, const Rows& normed, float2 scales) {
  const auto normed_at = [&](int index) { return unpack<T>(normed.steps[index / 8][index % 8 / 2], index % 2); };
  float means[2] = {};
  float alongs[2] = {};
#pragma unroll
  for (int index = 0; index < PADDED_K / 2; ++index) {
    means[index / 2 % 2] += sums[index];
    alongs[index / 2 % 2] += sums[index] * normed_at(index);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    means[half] = CENTRED ? quad_sum(means[half]) * (1.0F / K) : 0.0F;
    alongs[half] = quad_sum(alongs[half]) * (1.0F / K);
  }
#pragma unroll
  for (int index = 0; index < PADDED_K / 2; ++index) {
    const int half = index / 2 % 2;
    sums[index] = (half == 0 ? scales.x : scales.y) * (sums[index] - fmaf(normed_at(index), alongs[half], means[half]));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    pair_logits_backward(T* grad_z, T* normed, float* parts, const T* z, i64 z_batch_stride, i64 z_outer_stride,
                         i64 z_inner_stride, const T* grads, const T* weights, float eps, u32 rows, u32 outer,
                         u32 inner, u32 independent) {
  const PanelWalk<PADDED_N, PADDED_N, PADDED_N, WARPGROUPS> walk;
  const RowGrid grid{rows, outer, inner, outer, inner};
  const Weights panel{shared_base()};
  const auto find_rows = [&](u32 row) {
    prefetch_rows<N>(grads, LaneRowNumbers::from(row + walk.warp_row, rows));
    return walk.prefetch_strided<K>(z, {z_batch_stride, z_outer_stride, z_inner_stride}, grid, row);
  };
  auto next = find_rows(walk.first_row);
  const InTurn in_turn(independent);
  walk.load_weights(panel, weights);
  walk.wait_for_panel<WGMMA>();

  HeadGradients<T, K, PADDED_K> of_weights;
  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    const auto own = LaneRowNumbers::from(row + walk.warp_row, rows);
    Rows band;
    Band<T, N, PADDED_N> incoming;
    band.load(next);
    incoming.load(grads, own);
    const decltype(of_weights)::Incoming by_head(grads, SUMS ? own : LaneRowNumbers{{-1, -1}});
    next = find_rows(row + walk.row_step);
    const float2 scales = band.normalise < CENTRED ? NormKind::layer : NormKind::rms, false > ({}, eps);
    if constexpr (SUMS) {
      of_weights.add(by_head, band, own);
    } else if (normed != nullptr) {
      band.store(normed, own);
    }
    if (grad_z == nullptr) continue;
    Sums<PADDED_K> sums;
    Product::start<true>(sums, incoming.steps, panel, false);
    Product::finish(sums);
    through_norm(sums, band, scales);
    OutputPieces<T, K, PADDED_K>{own, 0}.store<false>(grad_z, K, sums);
  }
  if constexpr (SUMS) of_weights.store<4 * WARPGROUPS>(parts + blockIdx.x * N * (K + 1), panel[1].address);
}
