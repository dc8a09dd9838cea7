// A wide linear layer with mma.sync, or FMA for ieee, and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "common/linear.cuh"
#include "device/gemm/portable.cuh"

using namespace warpkiln;
using Problem = Linear<RAW_B>;
using Loop = PortableGemm<Problem, BLOCK_M, BLOCK_N, WARP_M, WARP_N, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(K) == SHARED_BYTES,
              "the manifest disagrees with the core");

// Where shared memory holds one block, the compiler must not spill to make room for a second.
extern "C" __global__ void __launch_bounds__(THREADS, LEAST_BLOCKS)
    linear_portable(T* y, T* unscaled, const T* x, const T* weights, const T* second_weights, const BIAS_T* biases,
                    const T* scale, const T* residual, i64 x_stride, int rows, u32 samples, u32 length) {
  follow_earlier_kernels();
  PortableOperands<Problem> operands{{{x, x_stride}}, {{weights, TRANSPOSED ? N : K, N * K}}, {{y, LAYERS * N, N}}};
  if (KEEPS_UNSCALED) operands.out[KEEPS_UNSCALED] = {unscaled, N};
  if (LAYERS > 1) operands.b[LAYERS - 1] = {second_weights, K};
  Loop::run({rows, N, K}, operands, NoPrologue(), LinearEpilogue{biases, scale, residual, {samples, length}});
}
