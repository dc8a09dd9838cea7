// A wide linear layer and its scale with wgmma and TMA.
#include "device/gemm/hopper_streamed.cuh"
#include "diffusion/scaled_linear.cuh"

using warpkiln::TensorMap;
using Loop = warpkiln::StreamedGemm<ScaledLinear, BLOCK_N, WARPGROUPS, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    scaled_linear_hopper(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap x,
                         const __grid_constant__ TensorMap weights, const T* scale, const T* residual, int rows,
                         unsigned samples, unsigned length) {
  warpkiln::follow_earlier_kernels();
  Loop::run({rows, N, K}, {{&x}, {&weights}, &y}, warpkiln::NoPrologue(),
            ScaleEpilogue{scale, residual, {samples, length}});
}
