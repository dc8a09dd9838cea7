// y = (x - mean) / sqrt(variance + eps) * weight + bias over each row's channels, with a change of layout on the way.
// An RMS norm takes no mean. A block makes one slab of rows.
#include "device/launch_order.cuh"
#include "device/row_slab.cuh"

using namespace warpkiln;
using Slab = RowSlab<T, C, LANES, ROWS, THREADS, ALIGNED, TURNED_ALIGNED>;

constexpr u32 kBlocksInWave = 1024;

// Left to itself, the compiler would spill wide, ragged shares to fit a third block.
extern "C" __global__ void __launch_bounds__(THREADS, LEAST_BLOCKS)
    norm_rows(T* y, i64 y_batch_stride, i64 y_outer_stride, i64 y_inner_stride, i64 y_channel_stride, T* x,
              i64 x_batch_stride, i64 x_outer_stride, i64 x_inner_stride, i64 x_channel_stride, const PARAM_T* weight,
              const PARAM_T* bias, float* mean, float* rstd, float eps, u32 rows, u32 outer, u32 inner,
              u32 padded_outer, u32 padded_inner, u32 independent) {
  const RowGrid grid{rows, outer, inner, padded_outer, padded_inner};
  const Slab::Vector weights{shared_base() + (X_TURNED + Y_TURNED) * Slab::kTurnedBytes};
  const Slab::Vector biases{weights.address + weights.kBytes};
  const Slab::Tensor<X_TURNED> input{
      x, {x_batch_stride, x_outer_stride, x_inner_stride}, x_channel_stride, shared_base()};
  const Slab::Tensor<Y_TURNED> output{y,
                                      {y_batch_stride, y_outer_stride, y_inner_stride},
                                      y_channel_stride,
                                      shared_base() + X_TURNED * Slab::kTurnedBytes,
                                      Y_PADDED};
  const u32 first_row = blockIdx.x * ROWS;
  // A grid of one wave would otherwise only read, and then only write.
  if (!X_TURNED && gridDim.x <= kBlocksInWave) input.prefetch(grid, first_row);
  const InTurn in_turn(independent);

  const auto own_weights = weights.fetch(weight, 1);
  const auto own_biases = biases.fetch(bias, 0);
  GridPlace places[Slab::kPasses];
  Slab::Share shares[Slab::kPasses];
  input.fetch(grid, first_row);
#pragma unroll
  for (int pass = 0; pass < Slab::kPasses; ++pass) {
    places[pass] = grid.at(first_row + Slab::row_of(pass));
    if constexpr (!X_TURNED) input.read(shares[pass], places[pass], pass);
  }
  weights.fill(own_weights);
  biases.fill(own_biases);
  wait_async_copies<0>();
  __syncthreads();

#pragma unroll
  for (int pass = 0; pass < Slab::kPasses; ++pass) {
    Slab::Share& share = shares[pass];
    const u32 row = first_row + Slab::row_of(pass);
    if constexpr (X_TURNED) input.read(share, places[pass], pass);
    const float2 statistics = Slab::normalise<CENTRED>(share, eps);
#pragma unroll
    for (int element = 0; element < Slab::kElements; ++element) {
      share[element] = fmaf(share[element], weights[element], biases[element]);
    }
    output.write(share, places[pass], pass, row < rows);
    if (!places[pass].exists || threadIdx.x % LANES != 0) continue;
    if (mean != nullptr) mean[row] = statistics.x;
    if (rstd != nullptr) rstd[row] = statistics.y;
  }
  output.flush(grid, first_row);
}
