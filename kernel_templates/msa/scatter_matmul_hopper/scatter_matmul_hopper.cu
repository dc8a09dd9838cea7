// A batched matrix product with a scattered output, with wgmma and TMA.
#include "device/gemm/hopper_streamed.cuh"
#include "msa/scatter_matmul.cuh"

namespace warpkiln {

template <bool IS_A>
struct OrderedMap {
  const TensorMap& map;
  TileOrder order;
  u32 heads;
};

template <>
struct HopperOperands<ScatterMatmul> {
  const OrderedMap<true>* a[1];
  const OrderedMap<false>* b[1];
  ScatteredOutput out;
};

/// The core's own, for a `row` and `k` that count from a tile's corner.
template <bool TRANSPOSED, int BLOCKS = 1, class OperandTile, bool IS_A>
WARPKILN_INLINE void load_operand(OperandTile to, const OrderedMap<IS_A>& from, int tile, int row, int k,
                                  Barrier arrived) {
  const TilePlace place = from.order.at(tile);
  constexpr u32 kGroup = IS_A ? A_GROUP : B_GROUP;
  const int matrix = IS_A || !SHARED_B ? place.matrix : 0;
  const int batch = kGroup > 0 ? matrix / from.heads : matrix;
  const int head = kGroup > 0 ? matrix % from.heads : 0;
  row += IS_A ? place.row : place.column;
  k += place.k;
  const int first = blockIdx.x % BLOCKS * (OperandTile::kRows / BLOCKS);
#pragma unroll
  for (int block = 0; block < OperandTile::kBlocks; ++block) {
    int at[5] = {batch, head, 0, (TRANSPOSED ? k : row) + first,
                 (TRANSPOSED ? row : k) + block * OperandTile::kBlockColumns};
    if constexpr (kGroup > 0) {
      at[2] = at[4] / kGroup;
      at[4] %= kGroup;
    }
    const u32 address = to.address + block * OperandTile::kBlockBytes + first * OperandTile::kRowBytes;
    if constexpr (BLOCKS > 1) {
      tma_multicast<BLOCKS>(address, from.map, at, arrived);
    } else {
      tma_load(address, from.map, at, arrived);
    }
  }
}

}  // namespace warpkiln

using namespace warpkiln;
using Loop = StreamedGemm<ScatterMatmul, BLOCK_N, WARPGROUPS, STAGES, CLUSTER>;
static_assert(Loop::kThreads == THREADS && Loop::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    scatter_matmul_hopper(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                          WARPKILN_SCATTER_PARAMETERS, u32 independent) {
  const TileOrder order{rows, columns, slices, slice};
  const OrderedMap<true> left{a, order, operand_heads};
  const OrderedMap<false> right{b, order, operand_heads};
  Loop::run({TILE_M, BLOCK_N, SPLIT_DEPTH ? slice : depth, tiles},
            {{&left}, {&right}, WARPKILN_SCATTERED_OUTPUT(order)}, NoPrologue(), WARPKILN_SCATTER_EPILOGUE(order),
            independent);
}
