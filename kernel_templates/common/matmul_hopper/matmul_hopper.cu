// A batched matrix product with wgmma and TMA.
#include "common/matmul.cuh"
#include "device/gemm/hopper_streamed.cuh"

using warpkiln::TensorMap;
using Loop = warpkiln::StreamedGemm<Matmul<false>, BLOCK_N, WARPGROUPS, STAGES, CLUSTER, TURNS>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    matmul_hopper(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                  const __grid_constant__ TensorMap out_map, OUT_T* out, long long /*a_stride*/, long long /*b_stride*/,
                  long long out_stride, int rows, int columns, int depth, int batch, int slice,
                  warpkiln::u32 independent) {
  Loop::run({rows, columns, depth, batch, slice}, {{&a}, {&b}, {&out_map}, {{out, out_stride, rows * out_stride}}},
            warpkiln::NoPrologue(), warpkiln::NoEpilogue(), independent);
}
