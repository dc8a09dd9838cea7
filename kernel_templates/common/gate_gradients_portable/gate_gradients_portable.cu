// The backward of a gate and the layer after it, with mma.sync, or FMA for ieee, and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "common/gate_gradients.cuh"
#include "device/gemm/portable.cuh"

using namespace warpkiln;
using Problem = GateGradients<RAW_B>;
using Loop = PortableGemm<Problem, BLOCK_M, BLOCK_N, WARP_M, WARP_N, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(K) == SHARED_BYTES,
              "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS)
    gate_gradients_portable(T* grad_a, T* grad_b, T* grad_c, T* h, const T* grad_y, const T* weights, const T* a,
                            const T* b, const T* c, i64 grad_stride, i64 stride, int rows) {
  follow_earlier_kernels();
  PortableOperands<Problem> operands{
      {{grad_y, K}}, {{weights, TRANSPOSED ? N : K, N * K}}, {{grad_a, grad_stride}, {grad_b, grad_stride}}};
  if (FACTORS == 3) operands.out[FACTORS - 1] = {grad_c, grad_stride};
  if (KEEPS_GATED) operands.out[OUTPUTS - 1] = {h, grad_stride};
  Loop::run({rows, N, K}, operands, NoPrologue(), GateEpilogue{{a, b, c}, stride});
}
