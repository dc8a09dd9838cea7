// gated_gemm with wgmma and TMA. The weights stay in shared memory if PANEL is set, and are streamed if it is 0.
#include "device/gemm/hopper_resident.cuh"
#include "device/gemm/hopper_streamed.cuh"
#include "pair/gated_gemm.cuh"

using warpkiln::TensorMap;
using GatedGemm = GatedProducts<false>;
using Loop = warpkiln::Either<(PANEL > 0), warpkiln::ResidentGemm<GatedGemm, K, PANEL, BLOCK_N, WARPGROUPS>,
                              warpkiln::StreamedGemm<GatedGemm, BLOCK_N, WARPGROUPS, STAGES, CLUSTER, TURNS>>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gated_gemm_hopper(const __grid_constant__ TensorMap x1, const __grid_constant__ TensorMap x2,
                      const __grid_constant__ TensorMap w1, const __grid_constant__ TensorMap w2,
                      const __grid_constant__ TensorMap w3, const __grid_constant__ TensorMap y_map, T* y,
                      const BIAS_T* b1, const BIAS_T* b2, const MASK_T* mask, long long /*x1_stride*/,
                      long long /*x2_stride*/, long long /*w1_stride*/, long long /*w2_stride*/, long long y_stride,
                      long long mask_stride, const T* grad_y, long long grad_row_stride, long long grad_column_stride,
                      float* mask_terms, int M) {
  warpkiln::HopperOperands<GatedGemm> operands{{&x1}, {&w1, &w2}, &y_map, {y, y_stride, N}};
  if (TWO_INPUTS) operands.a[GatedGemm::kInputs - 1] = &x2;
  if (THIRD) operands.b[PRODUCTS - 1] = &w3;
  const GateEpilogue epilogue{b1, b2, mask, mask_stride, grad_y, grad_row_stride, grad_column_stride, mask_terms, M};
  Loop::run({M, N, K}, operands, warpkiln::NoPrologue(), epilogue);
}
