// The dense products of rows that are narrow enough for a block to keep 32 of them whole in shared memory.
//
// Each warp makes up to 32 columns of one segment of out, and mixes its operands straight from those rows. The results
// leave through the same memory, so global memory is read and written in whole rows whatever the layout.
#include "polynomial/dense_terms.cuh"

namespace warpkiln::dense {

constexpr int kRows = 32;
constexpr int kPitchOfB = B_WIDTH | 1;

/// Two bands of 16 rows. A lane has the rows lane / 4 + 8 i and, of a chunk, the depths lane % 4 + 4 j.
struct Mixed {
  float values[CHUNK / 8][2][4] = {};

  WARPKILN_INLINE void add(const Path& path, const float* a, const float* b, int copy, int first_k, int depth) {
    float factors[4];
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      factors[row] = path.coefficient;
      if (B_WIDTH > 0) factors[row] *= b[8 * row * kPitchOfB + path.b_offset + copy * path.b_stride];
    }
#pragma unroll
    for (int step = 0; step < CHUNK / 4; ++step) {
      const int k = first_k + 4 * step + lane_id() % 4;
      const bool exists = WHOLE_CHUNKS || k < depth;
      const float* column = a + path.a_offset + k * path.a_stride;
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        if (exists) values[step / 2][row / 2][step % 2 * 2 + row % 2] += factors[row] * column[8 * row * PITCH];
      }
    }
  }
};

/// Column g of strip s stands for column 4 g + s, so that a lane's weights for the four strips lie together.
WARPKILN_INLINE void multiply(float (&sums)[2][4][4], const Mixed& mixed, const Term& term, const float* matrix,
                              int columns, int first_k) {
  const bool is_packed = WHOLE_CHUNKS && columns == 32 && term.column_step == 1 && term.depth_step % 4 == 0 &&
                         reinterpret_cast<u64>(matrix) % 16 == 0;
  const int n = lane_id() / 4 * 4;
#pragma unroll
  for (int step = 0; step < CHUNK / 8; ++step) {
    float weights[4][2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int k = first_k + 8 * step + 4 * half + lane_id() % 4;
      const float* from = matrix + (k * term.depth_step + n * term.column_step);
      if (is_packed) {
        const float4 four = *reinterpret_cast<const float4*>(from);
        weights[0][half] = four.x, weights[1][half] = four.y, weights[2][half] = four.z, weights[3][half] = four.w;
        continue;
      }
#pragma unroll
      for (int strip = 0; strip < 4; ++strip) {
        weights[strip][half] = k < term.depth && n + strip < columns ? from[strip * term.column_step] : 0;
      }
    }
#pragma unroll
    for (int each = 0; each < 8; ++each) {
      add_product(sums[each % 2][each / 2], mixed.values[step][each % 2], weights[each / 2]);
    }
  }
}

template <int WIDTH, int ROW_PITCH>
WARPKILN_INLINE void load_rows(float* to, const float* from, i64 stride, int rows) {
#pragma unroll 16
  for (int first = 0; first < kRows * WIDTH; first += 32 * TILES) {
    const u32 at = first + threadIdx.x;
    const int row = at / WIDTH;
    const float value = row < rows ? from[row * stride + at % WIDTH] : 0;
    if (row < kRows) to[row * ROW_PITCH + at % WIDTH] = value;
  }
}

}  // namespace warpkiln::dense

extern "C" __global__ void __launch_bounds__(32 * TILES, BLOCKS_AN_SM)
    narrow_product(float* out, const float* a, const float* b, const float* weight, long long out_stride,
                   long long a_stride, long long b_stride, long long all_rows) {
  using namespace warpkiln;
  using namespace warpkiln::dense;
  __shared__ float held[kRows * PITCH];
  __shared__ float held_b[kRows * kPitchOfB];
  const i64 first_row = i64{blockIdx.x} * kRows;
  const int rows = min(all_rows - first_row, i64{kRows});
  follow_earlier_kernels();
  load_rows<A_WIDTH, PITCH>(held, a + first_row * a_stride, a_stride, rows);
  if constexpr (B_WIDTH > 0)
    load_rows<B_WIDTH + (B_WIDTH == 0), kPitchOfB>(held_b, b + first_row * b_stride, b_stride, rows);
  __syncthreads();

  const Columns& tile = kTiles[warp_id()];
  float* own = held + lane_id() / 4 * PITCH;
  float sums[2][4][4] = {};
  for (int each = tile.first_term; each < tile.end_term; ++each) {
    const Term& term = kTerms[each];
    for (int copy = 0; copy < term.copies; ++copy) {
      const float* matrix = weight + (term.offset + copy * term.copy_step + tile.first * term.column_step);
#pragma unroll 1
      for (int first_k = 0; first_k < term.depth; first_k += CHUNK) {
        Mixed mixed;
#pragma unroll 1
        for (int path = term.first_path; path < term.end_path; ++path) {
          mixed.add(kPaths[path], own, held_b + lane_id() / 4 * kPitchOfB, copy, first_k, term.depth);
        }
        multiply(sums, mixed, term, matrix, tile.count, first_k);
      }
    }
  }

  __syncthreads();
#pragma unroll
  for (int each = 0; each < 32; ++each) {
    const int n = 4 * (lane_id() % 4 * 2 + each % 2) + each / 4 % 4;
    const int row = each / 16 * 16 + each / 2 % 2 * 8;
    if (n < tile.count)
      own[row * PITCH + tile.offset + (tile.first + n) * tile.stride] = sums[each / 16][each / 4 % 4][each % 4];
  }
  __syncthreads();
  out += first_row * out_stride;
#pragma unroll 8
  for (u32 at = threadIdx.x; at < rows * OUT_WIDTH; at += 32 * TILES) {
    float& target = out[at / OUT_WIDTH * out_stride + at % OUT_WIDTH];
    const float sum = held[at / OUT_WIDTH * PITCH + at % OUT_WIDTH];
    target = ADDS ? target + sum : sum;
  }
}
