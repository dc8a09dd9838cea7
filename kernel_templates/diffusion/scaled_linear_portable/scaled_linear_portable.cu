// A wide linear layer and its scale with mma.sync, or FMA for ieee, and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "device/gemm/portable.cuh"
#include "diffusion/scaled_linear.cuh"

using Loop = warpkiln::PortableGemm<ScaledLinear, BLOCK_M, BLOCK_N, WARP_M, WARP_N, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(K) == SHARED_BYTES,
              "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS)
    scaled_linear_portable(T* y, const T* x, const T* weights, const T* scale, const T* residual, int rows,
                           unsigned samples, unsigned length) {
  warpkiln::follow_earlier_kernels();
  Loop::run({rows, N, K}, {{{x, K}}, {{weights, K, N * K}}, {y, N}}, warpkiln::NoPrologue(),
            ScaleEpilogue{scale, residual, {samples, length}});
}
