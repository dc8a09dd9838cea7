// Moving data into and out of shared memory, on sm_80 and later. Addresses are 32-bit offsets into it.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

/// The block's dynamic shared memory, aligned for the 128-byte swizzle.
WARPKILN_INLINE u32 shared_base() {
  extern __shared__ __align__(1024) unsigned char dynamic_shared[];
  return static_cast<u32>(__cvta_generic_to_shared(dynamic_shared));
}

template <class T>
WARPKILN_INLINE T& shared_at(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

/// Copies 16 bytes, of which the first `bytes` come from `source` and the rest are zero.
WARPKILN_INLINE void copy_async(u32 destination, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source), "r"(bytes) : "memory");
}

WARPKILN_INLINE void commit_async_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
WARPKILN_INLINE void wait_async_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/// Four matrices of 8 rows by 16 bytes. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool TRANSPOSE>
WARPKILN_INLINE void load_matrices(u32 (&words)[4], u32 address) {
#define WARPKILN_LDMATRIX(modifier)                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])            \
               : "r"(address)                                                              \
               : "memory")
  if constexpr (TRANSPOSE) {
    WARPKILN_LDMATRIX(".trans");
  } else {
    WARPKILN_LDMATRIX("");
  }
#undef WARPKILN_LDMATRIX
}

/// The reverse of `load_matrices`. Before sm_90 it is put together from plain stores.
template <bool TRANSPOSE>
WARPKILN_INLINE void store_matrices(u32 address, const u32 (&words)[4]) {
#if __CUDA_ARCH__ >= 900 && !defined(WARPKILN_SM80_INSTRUCTIONS)
#define WARPKILN_STMATRIX(modifier)                                                                        \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address), \
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])                                  \
               : "memory")
  if constexpr (TRANSPOSE) {
    WARPKILN_STMATRIX(".trans");
  } else {
    WARPKILN_STMATRIX("");
  }
#undef WARPKILN_STMATRIX
#else
#pragma unroll
  for (int matrix = 0; matrix < 4; ++matrix) {
    u32 word = words[matrix];
    if constexpr (TRANSPOSE) asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
    shared_at<u32>(__shfl_sync(~0U, address, 8 * matrix + lane_id() / 4) + 4 * (lane_id() % 4)) = word;
  }
#endif
}

/// Waits for `THREADS` threads at barrier `id`; 0 is that of `__syncthreads`.
template <int THREADS>
WARPKILN_INLINE void sync_group(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(THREADS) : "memory");
}

/// The same, and tells whether any of them `holds`.
template <int THREADS>
WARPKILN_INLINE bool any_in_group(int id, bool holds) {
  u32 any;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, %2, %3, p; selp.u32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(u32{holds}), "r"(id), "n"(THREADS)
               : "memory");
  return any != 0;
}

/// Counts among those threads, without waiting.
template <int THREADS>
WARPKILN_INLINE void signal_group(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(THREADS) : "memory");
}

}  // namespace warpkiln
