// A wide linear layer with wgmma and TMA, and a norm before it if there is one.
#include "common/linear.cuh"
#include "common/norm_prologue.cuh"
#include "device/gemm/hopper_streamed.cuh"

using namespace warpkiln;
using Problem = Linear<false>;
using Loop = StreamedGemm<Problem, BLOCK_N, WARPGROUPS, STAGES, CLUSTER>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    linear_hopper(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap unscaled,
                  const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap weights,
                  const __grid_constant__ TensorMap second_weights, const BIAS_T* biases, const T* scale,
                  const T* residual, i64 x_stride, int rows, u32 samples, u32 length, u32 independent,
                  const T* unnormed, const PARAM_T* norm_weight, const PARAM_T* norm_bias, float eps) {
  HopperOperands<Problem> operands{{&x}, {&weights}, {&y}};
  if (KEEPS_UNSCALED) operands.out_maps[KEEPS_UNSCALED] = &unscaled;
  if (LAYERS > 1) operands.b[LAYERS - 1] = &second_weights;
  const LinearEpilogue epilogue{biases, scale, residual, {samples, length}};
  if constexpr (NORM == NORM_none) {
    Loop::run({rows, N, K}, operands, NoPrologue(), epilogue, independent);
  } else {
    using Norm = NormPrologue<T, PARAM_T, K, static_cast<NormKind>(NORM), NORM_WEIGHTED, NORM_BIASED>;
    Loop::run({rows, N, K}, operands, Norm{unnormed, x_stride, norm_weight, norm_bias, eps}, epilogue, independent);
  }
}
