// The gradient of the bias, summed over one block's rows, for its keys and all queries.
//
// It is too large for shared memory, so L2 does the additions. Each address belongs to one thread, whose additions keep
// their order, so the sums are repeatable. They lie in the order of the registers until the end.
#pragma once

#include "device/attention/problem.cuh"

namespace warpkiln {

template <class S>
class RunningSums {
  static constexpr int kPieces = S::kTile / 8;

 public:
  WARPKILN_INLINE RunningSums(float4* all, int queries)
      : own_(all + i64{blockIdx.x} * ceil_div(queries, S::kTile) * kPieces * S::kThreads + threadIdx.x) {}

  WARPKILN_INLINE void add(int first_query, const typename S::Logits& sums, bool afresh) const {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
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
  /// A piece is a lane's four sums among eight queries.
  WARPKILN_INLINE float4* at(u32 first_query, int piece) const {
    return own_ + first_query / 8 * S::kThreads + piece * S::kThreads;
  }

  float4* own_;
};

}  // namespace warpkiln
