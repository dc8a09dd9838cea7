// The backward of a transition's hidden channels, with mma.sync, or FMA for ieee, and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "device/gemm/portable.cuh"
#include "diffusion/hidden_gradients.cuh"

using namespace warpkiln;
using Problem = HiddenGradients<RAW_B>;
using Loop = PortableGemm<Problem, BLOCK_M, BLOCK_N, WARP_M, WARP_N, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(K) == SHARED_BYTES,
              "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS)
    hidden_gradients_portable(T* out, const T* x, const T* w_a, const T* w_b, const T* w_c, const T* grad_h, int rows) {
  follow_earlier_kernels();
  PortableOperands<Problem> operands{{{x, K}}, {{w_a, K, N * K}, {w_b, K, N * K}}, {out, (FACTORS + 1) * N, N}};
  if (FACTORS == 3) operands.b[FACTORS - 1] = {w_c, K, N * K};
  Loop::run({rows, N, K}, operands, NoPrologue(), HiddenEpilogue{grad_h});
}
