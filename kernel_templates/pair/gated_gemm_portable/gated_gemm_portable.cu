// gated_gemm with mma.sync, or FMA for ieee, and cp.async.

// Newer GPUs then run the very code that sm_80 does, so verifying it on one verifies it for all.
#define WARPKILN_SM80_INSTRUCTIONS

#include "device/gemm/portable.cuh"
#include "pair/gated_gemm.cuh"

using GatedGemm = GatedProducts<RAW_B>;
using Loop = warpkiln::PortableGemm<GatedGemm, BLOCK_M, BLOCK_N, WARP_M, WARP_N, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(K) == SHARED_BYTES,
              "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS)
    gated_gemm_portable(const T* x1, const T* x2, const T* w1, const T* w2, const T* w3, T* y, const BIAS_T* b1,
                        const BIAS_T* b2, const MASK_T* mask, long long x1_stride, long long x2_stride,
                        long long w1_stride, long long w2_stride, long long y_stride, long long mask_stride,
                        const T* grad_y, long long grad_row_stride, long long grad_column_stride, float* mask_terms,
                        int M) {
  warpkiln::follow_earlier_kernels();
  warpkiln::PortableOperands<GatedGemm> operands{
      {{x1, x1_stride}}, {{w1, w1_stride, N * w1_stride}, {w2, w2_stride, N * w2_stride}}, {y, y_stride, N}};
  if (TWO_INPUTS) operands.a[GatedGemm::kInputs - 1] = {x2, x2_stride};
  if (THIRD) operands.b[PRODUCTS - 1] = {w3, w2_stride, N * w2_stride};
  const GateEpilogue epilogue{b1, b2, mask, mask_stride, grad_y, grad_row_stride, grad_column_stride, mask_terms, M};
  Loop::run({M, N, K}, operands, warpkiln::NoPrologue(), epilogue);
}
