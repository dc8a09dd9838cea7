// The backward of a transition's hidden channels, with wgmma and TMA.
#include "device/gemm/hopper_streamed.cuh"
#include "diffusion/hidden_gradients.cuh"

using namespace warpkiln;
using Problem = HiddenGradients<false>;
using Loop = StreamedGemm<Problem, BLOCK_N, WARPGROUPS, STAGES, CLUSTER>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    hidden_gradients_hopper(const __grid_constant__ TensorMap out, const __grid_constant__ TensorMap x,
                            const __grid_constant__ TensorMap w_a, const __grid_constant__ TensorMap w_b,
                            const __grid_constant__ TensorMap w_c, const T* grad_h, int rows) {
  HopperOperands<Problem> operands{{&x}, {&w_a, &w_b}, &out};
  if (FACTORS == 3) operands.b[FACTORS - 1] = &w_c;
  Loop::run({rows, N, K}, operands, NoPrologue(), HiddenEpilogue{grad_h});
}
