// A batched matrix product with a scattered output, with mma.sync, or FMA for ieee, and cp.async.
#define WARPKILN_SM80_INSTRUCTIONS

#include "device/gemm/portable.cuh"
#include "msa/scatter_matmul.cuh"

namespace warpkiln {

/// What is left of one matrix of an operand from some element on. Its columns are in groups, unless `GROUP` is zero.
template <u32 GROUP>
struct Corner {
  Window<const T> window;  // With groups, its address leaves out `first_column`.
  i64 group_stride;
  u32 first_column = 0;

  template <bool TRANSPOSED>
  WARPKILN_INLINE Corner from(int row, int k) const {
    const int down = TRANSPOSED ? k : row;
    const int across = TRANSPOSED ? row : k;
    const T* first = window.first + down * window.stride + (GROUP > 0 ? 0 : across);
    return {{first, window.stride, window.rows - down, window.columns - across}, group_stride, first_column + across};
  }

  template <bool TRANSPOSED>
  static WARPKILN_INLINE Corner of(const T* matrix, i64 group_stride, i64 stride, int rows, int depth) {
    return {{matrix, stride, TRANSPOSED ? depth : rows, TRANSPOSED ? rows : depth}, group_stride};
  }
};

template <>
struct PortableOperands<ScatterMatmul> {
  Corner<A_GROUP> a[1];
  Corner<B_GROUP> b[1];
  ScatteredOutput out;
};

// The core's own, for a tile that may reach past its matrix.
template <bool TRANSPOSED, u32 GROUP>
WARPKILN_INLINE Corner<GROUP> oriented_window(Corner<GROUP> corner, int /*tile*/, int /*row*/, int k, int /*rows*/,
                                              int /*depth*/) {
  return corner.template from<TRANSPOSED>(0, k);
}

template <int THREADS, class SharedTile, u32 GROUP>
WARPKILN_INLINE void load_tile_async(SharedTile tile, Corner<GROUP> source, int thread) {
  if constexpr (GROUP > 0) {
    // Threads keep their column, so each can take the window for a plain one.
    constexpr int kAcross = SharedTile::kColumns / SharedTile::kPieceColumns;
    static_assert(THREADS % kAcross == 0);
    const int own = thread % kAcross * SharedTile::kPieceColumns;
    const u32 column = source.first_column + own;
    if (own < source.window.columns) source.window.first += column / GROUP * source.group_stride + column % GROUP - own;
  }
  load_tile_async<THREADS>(tile, source.window, thread);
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
  const auto offset = [&](int group, u32 matrix, i64 batch_stride, i64 head_stride) {
    const u32 count = group > 0 ? operand_heads : 1;
    return matrix / count * batch_stride + matrix % count * head_stride;
  };
  a += offset(A_GROUP, place.matrix, a_batch_stride, a_head_stride);
  b += offset(B_GROUP, SHARED_B ? 0 : place.matrix, b_batch_stride, b_head_stride);
  const auto left = Corner<A_GROUP>::of<TRANSPOSED_A>(a, a_group_stride, a_stride, rows, depth);
  const auto right = Corner<B_GROUP>::of<TRANSPOSED_B>(b, b_group_stride, b_stride, columns, depth);
  Loop::run({BLOCK_M, BLOCK_N, own_depth, tiles},
            {{left.from<TRANSPOSED_A>(place.row, place.k)},
             {right.from<TRANSPOSED_B>(place.column, place.k)},
             WARPKILN_SCATTERED_OUTPUT(order)},
            NoPrologue(), WARPKILN_SCATTER_EPILOGUE(order));
}
