// A product of stored operands, with mma.sync and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "blocks/scaled_gemm.cuh"
#include "device/gemm/portable.cuh"

using namespace warpkiln;
using Loop = PortableGemm<ScaledProducts, BLOCK_M, BLOCK_N, 32, BLOCK_N / 2, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(K) == SHARED_BYTES,
              "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    scaled_gemm_portable(OUT_T* y, const T* x, const T* w0, const T* w1, const T* w2, const float2* affine,
                         const float* sums, const float* bounds, const float* means, int rows) {
  follow_earlier_kernels();
  constexpr i64 kPlane = i64{N} * K;
  PortableOperands<ScaledProducts> operands{{{x, K}}, {{w0, K, kPlane}}, {{y, N}}};
  if (PRODUCTS > 1) operands.b[PRODUCTS / 2] = {w1, K, kPlane};
  if (PRODUCTS > 2) operands.b[PRODUCTS - 1] = {w2, K, kPlane};
  Loop::run({rows, N, K}, operands, NoPrologue(), ScaledEpilogue{affine, sums, bounds, means});
}
