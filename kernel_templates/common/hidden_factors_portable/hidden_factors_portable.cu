// A transition's hidden channels and their factors, with mma.sync, or FMA for ieee, and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "common/hidden_factors.cuh"
#include "device/gemm/portable.cuh"

using namespace warpkiln;
using Problem = HiddenFactors<RAW_B>;
using Loop = PortableGemm<Problem, BLOCK_M, BLOCK_N, WARP_M, WARP_N, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(K) == SHARED_BYTES,
              "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS)
    hidden_factors_portable(T* a, T* b, T* c, T* h, const T* x, const T* w_a, const T* w_b, const T* w_c, i64 stride,
                            i64 h_stride, int rows) {
  follow_earlier_kernels();
  PortableOperands<Problem> operands{
      {{x, K}}, {{w_a, K, N * K}, {w_b, K, N * K}}, {{a, stride}, {b, stride}, {c, stride}}};
  operands.out[FACTORS] = {h, h_stride};
  if (FACTORS == 3) operands.b[FACTORS - 1] = {w_c, K, N * K};
  Loop::run({rows, N, K}, operands, NoPrologue(), HiddenEpilogue());
}
