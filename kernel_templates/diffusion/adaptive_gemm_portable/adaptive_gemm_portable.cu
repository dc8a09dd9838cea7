// The products of a wide adaptive layer norm with mma.sync, or FMA for ieee, and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "device/gemm/portable.cuh"
#include "diffusion/adaptive_gemm.cuh"

using Loop = warpkiln::PortableGemm<AdaptiveGemm<RAW_B>, BLOCK_M, BLOCK_N, WARP_M, WARP_N, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(K) == SHARED_BYTES,
              "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS)
    adaptive_gemm_portable(T* y, const T* cond, const T* w_scale, const T* w_shift, long long plane_stride,
                           const BIAS_T* biases, const T* x, const float2* moments, int rows) {
  warpkiln::follow_earlier_kernels();
  Loop::run({rows, N, K}, {{{cond, K}}, {{w_scale, K, plane_stride}, {w_shift, K, plane_stride}}, {y, N}},
            warpkiln::NoPrologue(), AdaptiveEpilogue{biases, x, moments});
}
