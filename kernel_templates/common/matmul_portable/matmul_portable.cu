// A batched matrix product with mma.sync, or FMA for ieee, and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "common/matmul.cuh"
#include "device/gemm/portable.cuh"

using Loop = warpkiln::PortableGemm<Matmul<RAW_B>, BLOCK_M, BLOCK_N, WARP_M, WARP_N, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(1 << 20) == SHARED_BYTES,
              "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS)
    matmul_portable(const T* a, const T* b, OUT_T* out, long long a_stride, long long b_stride, long long out_stride,
                    int rows, int columns, int depth, int batch, int slice) {
  warpkiln::follow_earlier_kernels();
  const warpkiln::PortableOperands<Matmul<RAW_B>> operands{{{a, a_stride, (TRANSPOSED_A ? depth : rows) * a_stride}},
                                                           {{b, b_stride, (TRANSPOSED_B ? depth : columns) * b_stride}},
                                                           {out, out_stride, rows * out_stride}};
  Loop::run({rows, columns, depth, batch, slice}, operands, warpkiln::NoPrologue(), warpkiln::NoEpilogue());
}
