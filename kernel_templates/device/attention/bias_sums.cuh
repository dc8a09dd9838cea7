// The gradient of the bias, summed over rows, for 128 keys and all queries.
//
// It is too large for shared memory, so L2 does the additions, in the order of the registers. All blocks may share one
// set of sums, which then stays in L2. If each has its own, an address belongs to one thread, and the sums repeat.
#pragma once

#include "device/attention/problem.cuh"

namespace warpkiln {

inline constexpr int kKeysOfSums = 128;

class RunningSums {
  static constexpr int kThreads = 2 * kKeysOfSums;

 public:
  /// The sums with this `number`, as the calling thread adds to them.
  WARPKILN_INLINE RunningSums(float4* all, int queries, u32 number)
      : own_(all + i64{number} * pieces_of(queries) + threadIdx.x) {}

  /// The first `THREADS` threads of all blocks call it.
  template <int THREADS>
  static WARPKILN_INLINE void clear(float4* all, int queries, u32 count) {
#pragma unroll 1
    for (i64 at = blockIdx.x * THREADS + threadIdx.x; at < i64{count} * pieces_of(queries); at += gridDim.x * THREADS)
      all[at] = {};
  }

  /// Where an element lies among the floats of one head's sums.
  static WARPKILN_INLINE i64 place_of(u32 query, u32 key, int queries) {
    const u32 thread = key % kKeysOfSums / 16 * 32 + key % 8 * 4 + query % 8 / 2;
    return 4 * (i64{key / kKeysOfSums} * pieces_of(queries) + query / 8 * kThreads + thread) + key / 8 % 2 * 2 +
           query % 2;
  }

  template <int COUNT>
  WARPKILN_INLINE void add(int first_query, const float (&sums)[COUNT], bool afresh) const {
#pragma unroll
    for (int piece = 0; piece < COUNT / 4; ++piece) {
      asm volatile(
          "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p st.relaxed.gpu.global.v4.f32 [%0], {%1,%2,%3,%4}; "
          "@!p red.relaxed.gpu.global.add.v4.f32 [%0], {%1,%2,%3,%4}; }" ::"l"(at(first_query, piece)),
          "f"(sums[4 * piece]), "f"(sums[4 * piece + 1]), "f"(sums[4 * piece + 2]), "f"(sums[4 * piece + 3]),
          "r"(u32{afresh})
          : "memory");
    }
  }

  /// Into `matrix` [query, key], whose keys are padded to a multiple of 8. `upper` is this lane's first key.
  WARPKILN_INLINE void store(float* matrix, int upper, AttentionSize size, bool any_added) const {
    constexpr int kBatch = 16;  // Loads in flight.
    const int pitch = ceil_div(size.keys, 8) * 8;
#pragma unroll 1
    for (int first_query = 0; first_query < size.queries; first_query += 8 * kBatch) {
      float sums[4 * kBatch] = {};
#pragma unroll
      for (int piece = 0; piece < kBatch; ++piece) {
        if (!any_added || first_query + 8 * piece >= size.queries) continue;
        asm volatile("ld.relaxed.gpu.global.v4.f32 {%0,%1,%2,%3}, [%4];"
                     : "=f"(sums[4 * piece]), "=f"(sums[4 * piece + 1]), "=f"(sums[4 * piece + 2]),
                       "=f"(sums[4 * piece + 3])
                     : "l"(at(first_query, piece))
                     : "memory");
      }
#pragma unroll
      for (int index = 0; index < 4 * kBatch; ++index) {
        const int query = first_query + column_of_sum(index);
        const int key = upper + 8 * half_of_sum(index);
        if (query < size.queries && key < pitch) matrix[i64{query} * pitch + key] = sums[index];
      }
    }
  }

 private:
  /// A piece is a lane's four sums among eight queries. The queries are padded to a multiple of 64.
  static WARPKILN_INLINE int pieces_of(int queries) { return ceil_div(queries, 64) * 8 * kThreads; }

  WARPKILN_INLINE float4* at(u32 first_query, int piece) const {
    return own_ + first_query / 8 * kThreads + piece * kThreads;
  }

  float4* own_;
};

}  // namespace warpkiln
