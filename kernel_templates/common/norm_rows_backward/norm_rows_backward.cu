// With n the normalised x, r its scale and g = grad_y * weight: grad_x = r (g - mean(g) - n mean(g n)) + residual.
// grad_x and the residual are laid out as x. A persistent block also sums grad_y n and grad_y over its rows, and leaves
// them as one row of `parts` for the gradients of the weight and the bias.
//
// BALANCED says that the columns of grad_y sum to zero, as those of attention's keys do. Then those of grad_x nearly
// do, and what rounding left in grad_y would swamp them. So they are summed here too, less a multiple of those of g.
#include "device/launch_order.cuh"
#include "device/row_slab.cuh"

using namespace warpkiln;
using Slab = RowSlab<T, C, LANES, ROWS, THREADS, ALIGNED, TURNED_ALIGNED>;

/// Adds the warps' sums in a fixed order.
WARPKILN_INLINE void write_parts(float* parts, Slab::Share (&sums)[SUMS]) {
#pragma unroll
  for (int index = 0; index < SUMS * Slab::kElements; ++index) {
    float& sum = sums[index % SUMS][index / SUMS];
#pragma unroll
    for (int distance = LANES; distance < 32; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  }
  auto& of_warps = shared_at<float[THREADS / 32][SUMS * C]>(shared_base());
  __syncthreads();
#pragma unroll
  for (int index = 0; index < SUMS * Slab::kElements; index += 4) {
    const int which = index / Slab::kElements;
    const int first = index % Slab::kElements;
    if (lane_id() >= LANES || !Slab::holds(first)) continue;
    reinterpret_cast<Piece<float>&>(of_warps[threadIdx.x / 32][which * C + Slab::channel_of(first)]) =
        Piece<float>::of([&](int element) { return sums[which][first + element]; });
  }
  __syncthreads();
  for (int index = threadIdx.x; index < SUMS * C; index += THREADS) {
    float total = 0;
#pragma unroll
    for (const auto& of_warp : of_warps) total += of_warp[index];
    parts[blockIdx.x * SUMS * C + index] = total;
  }
}

/// The least scale of a few rows, the same in every block. The least, since a constant row's is huge.
WARPKILN_INLINE float typical_scale(const Slab::Tensor<X_TURNED>& input, const RowGrid& grid, float eps) {
  constexpr u32 kSamples = 8;
  float least = infinity();
#pragma unroll 2
  for (u32 sample = 0; sample < kSamples; ++sample) {
    Slab::Share share;
    input.read(share, grid.at(u64{grid.rows} * sample / kSamples), 0);
    least = fminf(least, Slab::normalise<CENTRED>(share, eps).y);
  }
  return least;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    norm_rows_backward(T* grad_x, i64 grad_x_batch_stride, i64 grad_x_outer_stride, i64 grad_x_inner_stride,
                       i64 grad_x_channel_stride, T* x, i64 x_batch_stride, i64 x_outer_stride, i64 x_inner_stride,
                       i64 x_channel_stride, T* grad_y, i64 grad_y_batch_stride, i64 grad_y_outer_stride,
                       i64 grad_y_inner_stride, i64 grad_y_channel_stride, T* residual, const PARAM_T* weight,
                       float* parts, float eps, u32 rows, u32 outer, u32 inner, u32 padded_outer, u32 padded_inner,
                       u32 independent) {
  const RowGrid grid{rows, outer, inner, padded_outer, padded_inner};
  const GridStrides x_strides{x_batch_stride, x_outer_stride, x_inner_stride};
  const Slab::Vector weights{shared_base() + (X_TURNED + Y_TURNED) * Slab::kTurnedBytes};
  const Slab::Tensor<X_TURNED> input{x, x_strides, x_channel_stride, shared_base()};
  const Slab::Tensor<false> shortcut{residual, x_strides, x_channel_stride};
  const Slab::Tensor<Y_TURNED> incoming{grad_y,
                                        {grad_y_batch_stride, grad_y_outer_stride, grad_y_inner_stride},
                                        grad_y_channel_stride,
                                        shared_base() + X_TURNED * Slab::kTurnedBytes};
  // A lane writes the very elements that it read, so this can share the buffer of x.
  const Slab::Tensor<X_TURNED> output{grad_x,
                                      {grad_x_batch_stride, grad_x_outer_stride, grad_x_inner_stride},
                                      grad_x_channel_stride,
                                      shared_base(),
                                      X_PADDED};
  if constexpr (!X_TURNED) input.prefetch(grid, blockIdx.x * ROWS);
  if constexpr (!Y_TURNED) incoming.prefetch(grid, blockIdx.x * ROWS);
  const InTurn in_turn(independent);
  weights.fill(weight, 1);
  __syncthreads();

  const float typical = BALANCED ? typical_scale(input, grid, eps) : 0.0F;
  Slab::Share sums[SUMS] = {};
  for (u32 first_row = blockIdx.x * ROWS; first_row < rows; first_row += gridDim.x * ROWS) {
    if constexpr (X_TURNED || Y_TURNED) {
      __syncthreads();
      input.fetch(grid, first_row);
      incoming.fetch(grid, first_row);
      input.prefetch(grid, first_row + gridDim.x * ROWS);
      incoming.prefetch(grid, first_row + gridDim.x * ROWS);
      wait_async_copies<0>();
      __syncthreads();
    } else if constexpr (RESIDENT_BLOCKS == 1 && !BALANCED) {
      input.prefetch(grid, first_row + gridDim.x * ROWS);
      incoming.prefetch(grid, first_row + gridDim.x * ROWS);
    }
#pragma unroll 1
    for (int pass = 0; pass < Slab::kPasses; ++pass) {
      const u32 row = first_row + Slab::row_of(pass);
      const GridPlace place = grid.at(row);
      Slab::Share normed;
      Slab::Share grads;
      Slab::Share results = {};
      input.read(normed, place, pass);
      incoming.read(grads, place, pass);
      if constexpr (RESIDUAL) shortcut.read(results, place, pass);
      const float scale = Slab::normalise<CENTRED>(normed, place.exists ? eps : 1).y;
#pragma unroll
      for (int element = 0; element < Slab::kElements; ++element) {
        sums[0][element] = fmaf(grads[element], normed[element], sums[0][element]);
        sums[1][element] += grads[element];
        grads[element] *= weights[element];
      }
      const float mean = CENTRED ? Slab::mean_of([&](int element) { return grads[element]; }) : 0.0F;
      const float along = Slab::mean_of([&](int element) { return grads[element] * normed[element]; });
#pragma unroll
      for (int element = 0; element < Slab::kElements; ++element) {
        results[element] += scale * (grads[element] - fmaf(normed[element], along, mean));
        if constexpr (BALANCED) sums[SUMS - 1][element] += results[element] - typical * grads[element];
      }
      if (grad_x != nullptr) output.write(results, place, pass, row < rows);
    }
    if (grad_x != nullptr) output.flush(grid, first_row);
  }
  if (parts != nullptr) write_parts(parts, sums);
}
