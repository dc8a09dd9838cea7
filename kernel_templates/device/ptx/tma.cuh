// The tensor memory accelerator of sm_90.
#pragma once

#include "device/ptx/barrier.cuh"

namespace warpkiln {

/// Describes a batch of matrices. Reads past its edges give zeros. Writes there are dropped, but only in whole pieces
/// of 16 bytes, so rows that are written must end on one.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

WARPKILN_INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// True in one lane of a converged warp, in a way that lets the compiler keep TMA's operands in uniform registers.
WARPKILN_INLINE bool elect_one_lane() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

WARPKILN_INLINE void tma_load(u32 destination, const TensorMap& map, int batch, int row, int column, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2,%3,%4}], [%5];" ::"r"(
          destination),
      "l"(&map), "r"(column), "r"(row), "r"(batch), "r"(arrived.address)
      : "memory");
}

/// From five axes, outermost first.
WARPKILN_INLINE void tma_load(u32 destination, const TensorMap& map, const int (&at)[5], Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2,%3,%4,%5,%6}], [%7];"
      :
      : "r"(destination), "l"(&map), "r"(at[4]), "r"(at[3]), "r"(at[2]), "r"(at[1]), "r"(at[0]), "r"(arrived.address)
      : "memory");
}

/// The same for what will not be read again soon, which L2 then drops first.
WARPKILN_INLINE void tma_load_passing(u32 destination, const TensorMap& map, const int (&at)[5], Barrier arrived) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; "
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2,%3,%4,%5,%6}], [%7], policy; }"
      :
      : "r"(destination), "l"(&map), "r"(at[4]), "r"(at[3]), "r"(at[2]), "r"(at[1]), "r"(at[0]), "r"(arrived.address)
      : "memory");
}

/// Needs no map. Both addresses and `bytes` are multiples of 16.
WARPKILN_INLINE void tma_load_bytes(u32 destination, const void* source, int bytes, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(destination),
      "l"(source), "r"(bytes), "r"(arrived.address)
      : "memory");
}

/// One warp of each block calls it, and together they ask L2 for all of `bytes`, a multiple of 16.
WARPKILN_INLINE void share_prefetch(const char* first, i64 bytes) {
  constexpr i64 kRun = 8192;
#pragma unroll 1
  for (i64 at = (blockIdx.x + i64{gridDim.x} * lane_id()) * kRun; at < bytes; at += 32 * kRun * gridDim.x)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first + at), "r"(u32(min(kRun, bytes - at))));
}

WARPKILN_INLINE void tma_store(const TensorMap& map, int batch, int row, int column, u32 source) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1,%2,%3}], [%4];" ::"l"(&map), "r"(column),
               "r"(row), "r"(batch), "r"(source)
               : "memory");
}

WARPKILN_INLINE void commit_tma_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Until all but the last `PENDING` groups of this thread's stores have read their shared memory.
template <int PENDING = 0>
WARPKILN_INLINE void wait_tma_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

}  // namespace warpkiln
