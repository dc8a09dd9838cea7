// A batched matrix product with a scattered output, with mma.sync, or FMA for ieee, and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "device/gemm/portable.cuh"
#include "msa/scatter_matmul.cuh"

namespace warpkiln {

/// What is left of one matrix of an operand from a tile's corner on.
struct Corner {
  Matrices<const T> matrix;
  int rows;

  template <bool TRANSPOSED>
  static WARPKILN_INLINE Corner of(const T* data, i64 stride, int rows, int depth, u32 matrix, int row, int k) {
    const Matrices<const T> all{data, stride, (TRANSPOSED ? depth : rows) * stride};
    return {{oriented_window<TRANSPOSED>(all, matrix, row, k, rows, depth).first, stride}, rows - row};
  }
};

template <>
struct PortableOperands<ScatterMatmul> {
  Corner a[1];
  Corner b[1];
  ScatteredOutput out;
};

/// The core's own, for a tile that may reach past its matrix.
template <bool TRANSPOSED>
WARPKILN_INLINE Window<const T> oriented_window(Corner corner, int /*tile*/, int /*row*/, int k, int /*rows*/,
                                                int depth) {
  return oriented_window<TRANSPOSED>(corner.matrix, 0, 0, k, corner.rows, depth);
}

}  // namespace warpkiln

using namespace warpkiln;
using Loop = PortableGemm<ScatterMatmul, BLOCK_M, BLOCK_N, WARP_M, WARP_N, STAGES>;
static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(1 << 20) == SHARED_BYTES,
              "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS)
    scatter_matmul_portable(const T* a, const T* b, WARPKILN_SCATTER_PARAMETERS) {
  follow_earlier_kernels();
  const TileOrder order{rows, columns, slices, slice};
  const TilePlace place = order.at(blockIdx.z * gridDim.y + blockIdx.y);
  const int own_depth = SPLIT_DEPTH ? max(0, min(slice, depth - place.k)) : depth;
  Loop::run(
      {BLOCK_M, BLOCK_N, own_depth, tiles},
      {{Corner::of<TRANSPOSED_A>(a, a_stride, rows, depth, place.matrix, place.row, place.k)},
       {Corner::of<TRANSPOSED_B>(b, b_stride, columns, depth, SHARED_B ? 0 : place.matrix, place.column, place.k)},
       WARPKILN_SCATTERED_OUTPUT(order)},
      NoPrologue(), WARPKILN_SCATTER_EPILOGUE(order));
}
