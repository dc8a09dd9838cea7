// What the two Hopper main loops share: tiles by TMA, and one warpgroup's products and output.
#pragma once

#include "device/gemm/epilogue.cuh"
#include "device/ptx/cluster.cuh"
#include "device/ptx/wgmma.cuh"

namespace warpkiln {

/// Each map has the axes (batch, row, column) of its matrix as it lies in memory, a 128-byte swizzle, and a box of one
/// block of its tile. An unaligned output needs no map, and an aligned one needs nothing else.
template <class G>
struct HopperOperands {
  const TensorMap* a[G::kInputs];
  const TensorMap* b[G::kProducts];
  const TensorMap* out_maps[kOutputTensors<G>];
  Matrices<typename G::Output> out[kOutputTensors<G>];
};

/// Brings one box into L2.
WARPKILN_INLINE void tma_prefetch(const TensorMap& map, int batch, int row, int column) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1,%2,%3}];" ::"l"(&map), "r"(column), "r"(row),
               "r"(batch));
}

/// Where `BLOCKS` of a cluster share the tile, each loads its part of the rows for all, and the map's box holds that.
template <bool TRANSPOSED, int BLOCKS = 1, class OperandTile>
WARPKILN_INLINE void load_operand(OperandTile tile, const TensorMap& map, int batch, int row, int k, Barrier arrived) {
  const int first = blockIdx.x % BLOCKS * (OperandTile::kRows / BLOCKS);
#pragma unroll
  for (int block = 0; block < OperandTile::kBlocks; ++block) {
    const u32 address = tile.address + block * OperandTile::kBlockBytes + first * OperandTile::kRowBytes;
    const int outer = (TRANSPOSED ? k : row) + first;
    const int inner = (TRANSPOSED ? row : k) + block * OperandTile::kBlockColumns;
    if constexpr (BLOCKS > 1) {
      tma_multicast<BLOCKS>(address, map, batch, outer, inner, arrived);
    } else {
      tma_load(address, map, batch, outer, inner, arrived);
    }
  }
}

/// Four warps that make tiles of 64 rows by `COLUMNS`.
template <class G, int COLUMNS>
class Warpgroup {
 public:
  using A = TileA<G, kWarpgroupRows>;
  /// Whether B is transposed as the matrix cores see it. In fp32 it must have been turned by then.
  static constexpr bool kTransposedB = G::kTransposedB && sizeof(typename G::Element) == 2;
  using B = OrientedTile<typename G::Element, COLUMNS, G::kChunkDepth, kTransposedB, G::kRowBytesB>;
  using Out = TileOut<G, kWarpgroupRows, COLUMNS>;
  using Products = Sums<COLUMNS>[G::kProducts];
  static constexpr int kStagingBytes = G::kOutputs * Out::kBytes;
  static constexpr int kPitch = kRowPitch<G, kWarpgroupRows>;
  static_assert(Out::kColumns % Out::kBlockColumns == 0 && B::kColumns % B::kBlockColumns == 0);

  const int index = warp_id() / 4;
  const int thread = threadIdx.x % kWarpgroupThreads;
  const int warp_row = warp_id() % 4 * 16;

  WARPKILN_INLINE bool leads() const { return thread == 0; }
  WARPKILN_INLINE void sync() const { sync_group<kWarpgroupThreads>(1 + index); }

  /// Starts sums (+)= a b^T for one step of the chunk in `b`.
  static WARPKILN_INLINE void multiply(Sums<COLUMNS>& sums, const Fragment& a, B b, int step, bool accumulate) {
    wgmma<typename G::Element, kTransposedB>(sums, a, wgmma_descriptor<kTransposedB>(b, step), accumulate);
  }

  static WARPKILN_INLINE void finish_products(Products& sums) {
    wgmma_commit();
    wgmma_wait();
#pragma unroll
    for (auto& product : sums) pin_registers(product);
  }

  /// Sends `results` through `staging` to (`row`, `column`) of the output. A TMA store goes on in the background.
  WARPKILN_INLINE void store(const Products& results, Out staging, const HopperOperands<G>& operands, GemmSize size,
                             int batch, int row, int column) const {
    finish_stores();
    sync();
    stage_results<G>(staging, results, warp_row, 0);
    if constexpr (G::kAlignedOutput) fence_async_proxy();
    sync();
    if constexpr (!G::kAlignedOutput) {
      store_results<G, kWarpgroupThreads>(operands.out, staging, size, batch, row, column, thread);
    } else if (leads()) {
#pragma unroll
      for (int block = 0; block < G::kOutputs * Out::kBlocks; ++block) {
        const OutputPlace<G> place(batch, block / Out::kBlocks);
        tma_store(*operands.out_maps[place.tensor], place.matrix, G::kTransposedOutput ? column : row,
                  (G::kTransposedOutput ? row : column) + block % Out::kBlocks * Out::kBlockColumns,
                  staging.address + block * Out::kBlockBytes);
      }
      commit_tma_stores();
    }
  }

  /// Before the staging tile is written again, or the block ends.
  WARPKILN_INLINE void finish_stores() const {
    if (G::kAlignedOutput && leads()) wait_tma_stores();
  }
};

}  // namespace warpkiln
