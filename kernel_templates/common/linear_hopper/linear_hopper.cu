// A wide linear layer with wgmma and TMA.
#include "common/linear.cuh"
#include "device/gemm/hopper_streamed.cuh"

using warpkiln::TensorMap;
using Loop = warpkiln::StreamedGemm<Linear, BLOCK_N, WARPGROUPS, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    linear_hopper(const __grid_constant__ TensorMap y, long long /*y_stride*/, const __grid_constant__ TensorMap x,
                  const __grid_constant__ TensorMap weights, const float* biases, const T* residual, int rows) {
  warpkiln::follow_earlier_kernels();
  Loop::run({rows, N, K}, {{&x}, {&weights}, &y}, warpkiln::NoPrologue(), LinearEpilogue{biases, residual});
}
