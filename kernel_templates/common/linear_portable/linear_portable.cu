// A wide linear layer with mma.sync, or FMA for ieee, and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "common/linear.cuh"
#include "device/gemm/portable.cuh"

using Loop = warpkiln::PortableGemm<Linear, BLOCK_M, BLOCK_N, WARP_M, WARP_N, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(K) == SHARED_BYTES,
              "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS)
    linear_portable(T* y, long long y_stride, const T* x, const T* weights, const float* biases, const T* residual,
                    int rows) {
  warpkiln::follow_earlier_kernels();
  Loop::run({rows, N, K}, {{{x, K}}, {{weights, K, N * K}}, {y, y_stride}}, warpkiln::NoPrologue(),
            LinearEpilogue{biases, residual});
}
