// Blocks of a cluster reaching each other's shared memory, on sm_90.
#pragma once

#include "device/ptx/tma.cuh"

namespace warpkiln {

/// Waits for every thread of the cluster, after which all may use the barriers that any has set up.
WARPKILN_INLINE void sync_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

/// If `wanted`, a warp arrives once at the barrier of that address in each of the cluster's `BLOCKS` blocks. A branch
/// by lane would cost a loop of products its uniform registers.
template <int BLOCKS>
WARPKILN_INLINE void arrive_in_blocks(Barrier barrier, bool wanted) {
  const u32 arrives = wanted && lane_id() < BLOCKS;
  if constexpr (BLOCKS == 1) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 :
                 : "r"(barrier.address), "r"(arrives)
                 : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; .reg .u32 there; setp.ne.u32 p, %1, 0; mapa.shared::cluster.u32 there, %0, %2; "
        "@p mbarrier.arrive.shared::cluster.b64 _, [there]; }"
        :
        : "r"(barrier.address), "r"(arrives), "r"(lane_id() % BLOCKS)
        : "memory");
  }
}

/// Writes to that address in another block of the cluster, and counts the bytes at that block's barrier.
WARPKILN_INLINE void send_to_block(u32 block, u32 address, float4 value, Barrier arrived) {
  asm volatile(
      "{ .reg .u32 place, barrier; mapa.shared::cluster.u32 place, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2; "
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [place], {%3,%4,%5,%6}, [barrier]; }"
      :
      : "r"(address), "r"(arrived.address), "r"(block), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
      : "memory");
}

/// In a cluster an address holds its block's rank too, which would run into the next field of a `wgmma` descriptor.
template <class OperandTile>
WARPKILN_INLINE OperandTile local_tile(OperandTile tile) {
  return {tile.address & 0x3FFFF};
}

/// One read of L2 that lands at `destination`, and counts at `arrived`, in each of the cluster's `BLOCKS` blocks.
template <int BLOCKS>
WARPKILN_INLINE void tma_multicast(u32 destination, const TensorMap& map, int batch, int row, int column,
                                   Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2,%3,%4}], [%5], %6;"
      :
      : "r"(destination), "l"(&map), "r"(column), "r"(row), "r"(batch), "r"(arrived.address),
        "h"(static_cast<unsigned short>((1 << BLOCKS) - 1))
      : "memory");
}

/// From five axes, outermost first.
template <int BLOCKS>
WARPKILN_INLINE void tma_multicast(u32 destination, const TensorMap& map, const int (&at)[5], Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2,%3,%4,%5,%6}], [%7], %8;"
      :
      : "r"(destination), "l"(&map), "r"(at[4]), "r"(at[3]), "r"(at[2]), "r"(at[1]), "r"(at[0]), "r"(arrived.address),
        "h"(static_cast<unsigned short>((1 << BLOCKS) - 1))
      : "memory");
}

}  // namespace warpkiln
