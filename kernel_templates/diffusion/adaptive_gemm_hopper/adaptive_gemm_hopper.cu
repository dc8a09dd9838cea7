// The products of a wide adaptive layer norm with wgmma and TMA.
#include "device/gemm/hopper_streamed.cuh"
#include "diffusion/adaptive_gemm.cuh"

using warpkiln::TensorMap;
using Loop = warpkiln::StreamedGemm<AdaptiveGemm<false>, BLOCK_N, WARPGROUPS, STAGES, CLUSTER>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    adaptive_gemm_hopper(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap cond,
                         const __grid_constant__ TensorMap w_scale, const __grid_constant__ TensorMap w_shift,
                         long long /*plane_stride*/, const BIAS_T* biases, const T* x, const float2* moments,
                         int rows) {
  Loop::run({rows, N, K}, {{&cond}, {&w_scale, &w_shift}, &y}, warpkiln::NoPrologue(),
            AdaptiveEpilogue{biases, x, moments});
}
