// A product of stored operands, with wgmma and TMA.
#include "blocks/scaled_gemm.cuh"
#include "device/gemm/hopper_streamed.cuh"

using namespace warpkiln;
using Loop = StreamedGemm<ScaledProducts, BLOCK_N, WARPGROUPS, STAGES, CLUSTER, TURNS>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    scaled_gemm_hopper(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap x,
                       const __grid_constant__ TensorMap w0, const __grid_constant__ TensorMap w1,
                       const __grid_constant__ TensorMap w2, const float2* affine, const float* sums,
                       const float* bounds, const float* means, int rows, const char* ahead, i64 ahead_bytes,
                       const char* also_ahead, i64 also_ahead_bytes) {
  HopperOperands<ScaledProducts> operands{{&x}, {&w0}, {&y}};
  if (PRODUCTS > 1) operands.b[PRODUCTS / 2] = &w1;
  if (PRODUCTS > 2) operands.b[PRODUCTS - 1] = &w2;
  Loop::run({rows, N, K}, operands, NoPrologue(), ScaledEpilogue{affine, sums, bounds, means});
  // The warps beside the producer's have nothing else to do.
  if (warp_id() == 4 * WARPGROUPS + 1) {
    share_prefetch(ahead, ahead_bytes);
    share_prefetch(also_ahead, also_ahead_bytes);
  }
}
