// The dense products of rows that are narrow enough for a block to keep 32 of them whole in shared memory.
//
// Each warp makes up to 32 columns of one segment of out, and mixes its operands straight from those rows, in which
// each segment of a is kept in one piece. The results leave through the same memory, so global memory is read and
// written in whole rows whatever the layout. Issuing instructions bounds it, so a thread copies whole columns, whose
// addresses need no division, and reads four values at a time.
#include "polynomial/dense_multiply.cuh"
#include "polynomial/dense_terms.cuh"

namespace warpkiln::dense {

constexpr int kRows = 32;
constexpr int kChunk = 16;
// With these pitches, the lanes of a fragment use different banks.
constexpr int kPitchOfA = WHOLE_CHUNKS ? (A_WIDTH + 15) / 32 * 32 + 16 : A_WIDTH | 1;
constexpr int kPitchOfOut = OUT_WIDTH | 1;

WARPKILN_INLINE void read_four(float (&to)[4], const float* from) {
  const float4 four = *reinterpret_cast<const float4*>(from);
  to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

/// A lane's share of a chunk of the left operand: the rows lane / 4 + 8 i, and four depths from its `k` on.
struct Mixed {
  float values[4][4] = {};

  WARPKILN_INLINE void add(const Path& path, const float* a, const float* b, int copy, int k, int depth) {
    float factors[4] = {1, 1, 1, 1};
    if (B_WIDTH > 0) read_four(factors, b + (path.b_offset + copy * path.b_stride) * kRows);
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      const float* from = a + path.a_offset + k + 8 * row * kPitchOfA;
      float four[4];
      if (WHOLE_CHUNKS) read_four(four, from);
#pragma unroll
      for (int each = 0; each < 4; ++each) {
        if (!WHOLE_CHUNKS) four[each] = k + each < depth ? from[each] : 0;
        values[row][each] += path.coefficient * factors[row] * four[each];
      }
    }
  }
};

/// A lane's share of a chunk of the weight: the same four depths, and the columns 4 (lane / 4) + j. So column g of
/// strip j stands for column 4 g + j, and the values lie together along either axis.
struct Weights {
  float values[4][4];

  WARPKILN_INLINE Weights(const Term& term, const float* matrix, int columns, int k) {
    const int n = lane_id() / 4 * 4;
    const float* from = matrix + (k * term.depth_step + n * term.column_step);
    if constexpr (PACKED) {
      const int step = DEPTH_FIRST ? term.column_step : term.depth_step;
      float stored[4][4];
      if (reinterpret_cast<u64>(matrix) % 16 == 0) {
#pragma unroll
        for (int slow = 0; slow < 4; ++slow) read_four(stored[slow], from + slow * step);
      } else {
#pragma unroll
        for (int each = 0; each < 16; ++each) stored[each / 4][each % 4] = (from + each / 4 * step)[each % 4];
      }
#pragma unroll
      for (int each = 0; each < 16; ++each) {
        values[each / 4][each % 4] = DEPTH_FIRST ? stored[each % 4][each / 4] : stored[each / 4][each % 4];
      }
    } else {
#pragma unroll
      for (int each = 0; each < 16; ++each) {
        const bool exists = k + each / 4 < term.depth && n + each % 4 < columns;
        values[each / 4][each % 4] = exists ? from[each / 4 * term.depth_step + each % 4 * term.column_step] : 0;
      }
    }
  }
};

/// Takes each lane's depths `k` and `k + 1`.
WARPKILN_INLINE void multiply(float (&sums)[2][4][4], const Mixed& mixed, const Weights& weights, int k) {
#pragma unroll
  for (int each = 0; each < 8; ++each) {
    const int strip = each / 2, band = each % 2;
    const auto& upper = mixed.values[2 * band];
    const auto& lower = mixed.values[2 * band + 1];
    const float left[4] = {upper[k], lower[k], upper[k + 1], lower[k + 1]};
    const float right[2] = {weights.values[k][strip], weights.values[k + 1][strip]};
    add_product(sums[band][strip], left, right);
  }
}

WARPKILN_INLINE int unwoven(int column) {
  int place = column;
#pragma unroll
  for (const Weave& weave : kWeaves) {
    const u32 within = column - weave.first;
    if (within < weave.count * weave.size)
      place = weave.first + within % weave.count * weave.size + within / weave.count;
  }
  return place;
}

WARPKILN_INLINE void load_a(float* held, const float* a, i64 stride, int rows) {
#pragma unroll 1
  for (int column = threadIdx.x; column < A_WIDTH; column += THREADS) {
    const float* from = a + column;
    float values[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row, from += stride) values[row] = row < rows ? *from : 0;
    float* to = held + unwoven(column);
#pragma unroll
    for (int row = 0; row < kRows; ++row) to[row * kPitchOfA] = values[row];
  }
}

}  // namespace warpkiln::dense

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AN_SM)
    narrow_product(float* out, const float* a, const float* b, const float* weight, long long out_stride,
                   long long a_stride, long long b_stride, long long all_rows) {
  using namespace warpkiln;
  using namespace warpkiln::dense;
  __shared__ __align__(16) float held[kRows * (kPitchOfA > kPitchOfOut ? kPitchOfA : kPitchOfOut)];
  __shared__ __align__(16) float held_b[B_WIDTH * kRows + 1];  // By column, with each lane's four rows together.
  const i64 first_row = i64{blockIdx.x} * kRows;
  const int rows = min(all_rows - first_row, i64{kRows});
  follow_earlier_kernels();
  b += (first_row + min(static_cast<int>(lane_id() / 4 + lane_id() % 4 * 8), rows - 1)) * b_stride;
  // The first is stored after a, so that both are on their way at once.
  const float first_b = warp_id() < B_WIDTH ? b[warp_id()] : 0;
  load_a(held, a + first_row * a_stride, a_stride, rows);
  if (warp_id() < B_WIDTH) held_b[threadIdx.x] = first_b;
#pragma unroll 4
  for (int column = warp_id() + TILES; column < B_WIDTH; column += TILES)
    held_b[column * kRows + lane_id()] = b[column];
  __syncthreads();

  const Columns& tile = kTiles[warp_id()];
  const int own_row = lane_id() / 4;
  const int own_k = lane_id() % 4 * 4;
  float sums[2][4][4] = {};
  for (int each = tile.first_term; each < tile.end_term; ++each) {
    const Term& term = kTerms[each];
    for (int copy = 0; copy < term.copies; ++copy) {
      const float* matrix = weight + (term.offset + copy * term.copy_step + tile.first * term.column_step);
#pragma unroll 1
      for (int first_k = 0; first_k < term.depth; first_k += kChunk) {
        const Weights weights(term, matrix, tile.count, first_k + own_k);
        Mixed mixed;
#pragma unroll 1
        for (int path = term.first_path; path < term.end_path; ++path) {
          mixed.add(kPaths[path], held + own_row * kPitchOfA, held_b + 4 * own_row, copy, first_k + own_k, term.depth);
        }
        multiply(sums, mixed, weights, 0);
        // The test also keeps the compiler from overlapping the two, which would spill.
        if (first_k + 2 < term.depth) multiply(sums, mixed, weights, 2);
      }
    }
  }

  __syncthreads();
  float* first_sum = held + own_row * kPitchOfOut + tile.offset + (tile.first + 2 * own_k) * tile.stride;
#pragma unroll
  for (int n = 0; n < 8; ++n, first_sum += tile.stride) {
    if (2 * own_k + n >= tile.count) break;
#pragma unroll
    for (int row = 0; row < 4; ++row) first_sum[8 * row * kPitchOfOut] = sums[row / 2][n % 4][row % 2 * 2 + n / 4];
  }
  __syncthreads();
#pragma unroll 1
  for (int column = threadIdx.x; column < OUT_WIDTH; column += THREADS) {
    float* to = out + first_row * out_stride + column;
#pragma unroll 8
    for (int row = 0; row < rows; ++row, to += out_stride) {
      const float sum = held[row * kPitchOfOut + column];
      *to = ADDS ? *to + sum : sum;
    }
  }
}
