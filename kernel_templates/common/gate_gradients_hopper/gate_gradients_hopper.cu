// The backward of a gate and the layer after it, with wgmma and TMA.
#include "common/gate_gradients.cuh"
#include "device/gemm/hopper_streamed.cuh"

using namespace warpkiln;
using Problem = GateGradients<false>;
using Loop = StreamedGemm<Problem, BLOCK_N, WARPGROUPS, STAGES, CLUSTER, TURNS>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gate_gradients_hopper(const __grid_constant__ TensorMap grad_a, const __grid_constant__ TensorMap grad_b,
                          const __grid_constant__ TensorMap grad_c, const __grid_constant__ TensorMap h,
                          const __grid_constant__ TensorMap grad_y, const __grid_constant__ TensorMap weights,
                          const T* a, const T* b, const T* c, i64 /*grad_stride*/, i64 stride, int rows) {
  HopperOperands<Problem> operands{{&grad_y}, {&weights}, {&grad_a, &grad_b}};
  if (FACTORS == 3) operands.out_maps[FACTORS - 1] = &grad_c;
  if (KEEPS_GATED) operands.out_maps[OUTPUTS - 1] = &h;
  Loop::run({rows, N, K}, operands, NoPrologue(), GateEpilogue{{a, b, c}, stride});
}
