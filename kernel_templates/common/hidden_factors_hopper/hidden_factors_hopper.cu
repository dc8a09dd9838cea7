// A transition's hidden channels and their factors, with wgmma and TMA.
#include "common/hidden_factors.cuh"
#include "device/gemm/hopper_streamed.cuh"

using namespace warpkiln;
using Problem = HiddenFactors<false>;
using Loop = StreamedGemm<Problem, BLOCK_N, WARPGROUPS, STAGES, CLUSTER>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    hidden_factors_hopper(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                          const __grid_constant__ TensorMap c, const __grid_constant__ TensorMap h,
                          const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w_a,
                          const __grid_constant__ TensorMap w_b, const __grid_constant__ TensorMap w_c, i64 /*stride*/,
                          i64 /*h_stride*/, int rows) {
  HopperOperands<Problem> operands{{&x}, {&w_a, &w_b}, {&a, &b, &c}};
  operands.out_maps[FACTORS] = &h;
  if (FACTORS == 3) operands.b[FACTORS - 1] = &w_c;
  Loop::run({rows, N, K}, operands, NoPrologue(), HiddenEpilogue());
}
