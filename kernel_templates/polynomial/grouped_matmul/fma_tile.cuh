// A matrix product for what the GEMM core does not take: any types, widths and alignment.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

/// `lines` by the depth or, if `TRANSPOSED`, the depth by `lines`.
template <class T, bool TRANSPOSED>
struct FmaOperand {
  const T* data;
  i64 stride;
  int lines;
};

/// A block makes 64 by 64 sums, a thread 4 by 4. The next chunk waits in registers while one is multiplied.
template <class Math>
class FmaTile {
  static constexpr int kChunk = 16;
  static constexpr int kEach = 4;
  static constexpr int kAcross = 16;

 public:
  static constexpr int kSide = kEach * kAcross;
  static constexpr int kThreads = kAcross * kAcross;

  /// Calls `take(m, n, sum_k a[m, k] b[n, k])` for the tile at (`row`, `column`).
  template <class A, class B, class Take>
  static WARPKILN_INLINE void run(A a, B b, int row, int column, int depth, Take take) {
    __shared__ Chunk a_chunk, b_chunk;
    const int down = threadIdx.x / kAcross;
    const int across = threadIdx.x % kAcross;
    Math a_next[kEach], b_next[kEach];
    Math sums[kEach][kEach] = {};
    fetch(a_next, a, row, 0, depth);
    fetch(b_next, b, column, 0, depth);
#pragma unroll 1
    for (int first = 0; first < depth; first += kChunk) {
      __syncthreads();
      stage(a_chunk, a, a_next);
      stage(b_chunk, b, b_next);
      __syncthreads();
      fetch(a_next, a, row, first + kChunk, depth);
      fetch(b_next, b, column, first + kChunk, depth);
#pragma unroll 4
      for (int k = 0; k < kChunk; ++k) {
#pragma unroll
        for (int each = 0; each < kEach * kEach; ++each) {
          const int m = each / kEach;
          const int n = each % kEach;
          sums[m][n] += a_chunk[k][down + m * kAcross] * b_chunk[k][across + n * kAcross];
        }
      }
    }
#pragma unroll
    for (int each = 0; each < kEach * kEach; ++each) {
      const int m = row + down + each / kEach * kAcross;
      const int n = column + across + each % kEach * kAcross;
      if (m < a.lines && n < b.lines) take(m, n, sums[each / kEach][each % kEach]);
    }
  }

 private:
  using Chunk = Math[kChunk][kSide + 1];

  struct Place {
    int line;
    int k;
  };
  /// Neighbouring threads take neighbours in memory.
  template <class T, bool TRANSPOSED>
  static WARPKILN_INLINE Place place(FmaOperand<T, TRANSPOSED>, int each) {
    const int flat = each * kThreads + threadIdx.x;
    return TRANSPOSED ? Place{flat % kSide, flat / kSide} : Place{flat / kChunk, flat % kChunk};
  }

  template <class T, bool TRANSPOSED>
  static WARPKILN_INLINE void fetch(Math (&values)[kEach], FmaOperand<T, TRANSPOSED> from, int first_line, int first_k,
                                    int depth) {
#pragma unroll
    for (int each = 0; each < kEach; ++each) {
      const int line = first_line + place(from, each).line;
      const int k = first_k + place(from, each).k;
      const i64 offset = TRANSPOSED ? k * from.stride + line : line * from.stride + k;
      values[each] = line < from.lines && k < depth ? static_cast<Math>(from.data[offset]) : 0;
    }
  }

  template <class Operand>
  static WARPKILN_INLINE void stage(Chunk& chunk, Operand from, const Math (&values)[kEach]) {
#pragma unroll
    for (int each = 0; each < kEach; ++each) chunk[place(from, each).k][place(from, each).line] = values[each];
  }
};

}  // namespace warpkiln
