// parts[slice, u, v, w] = the sum over paths and the slice's rows of coefficient left[row, u] b[row, v] right[row, w]
//
// A block makes 64 by 64 of the sums of one v. It lists the rows in which b is not zero there, and multiplies only
// those, so a one-hot b costs the same for any number of elements. The order of each sum is fixed.
#include "polynomial/outer_terms.cuh"
#include "polynomial/spans.cuh"
#include "polynomial/warp_tile.cuh"

namespace warpkiln::dense {

constexpr int kEach = kSide * kChunk / THREADS;
constexpr int kTurns = 4;
constexpr int kWindow = kTurns * THREADS;

struct Shared {
  MATH left[kSide * kChunkPitch];
  MATH right[kSide * kChunkPitch];
  MATH factors[kWindow];  // b in each listed row.
  int rows[kWindow];
  int counts[kWindow / 32];
};

/// Lists those of the first `rows` in which the column `b` is not zero, and returns their number. `spans` starts at the
/// same row, and has `all_rows`.
WARPKILN_INLINE int list_rows(Shared& shared, const MATH* b, i64 stride, int rows, const int* spans, i64 all_rows) {
  const int warp = warp_id();
  MATH factors[kTurns];
  int earlier_lanes[kTurns];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const int row = threadIdx.x + turn * THREADS;
    factors[turn] = row >= rows ? 0 : HAS_B ? b[row * stride] : 1;
    if (LEAVES_DENSE_ROWS && row < rows && is_dense_row(spans, all_rows, row)) factors[turn] = 0;
  }
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const u32 listed = __ballot_sync(~0U, factors[turn] != 0);
    earlier_lanes[turn] = __popc(listed & ((1U << lane_id()) - 1));
    if (lane_id() == 0) shared.counts[turn * THREADS / 32 + warp] = __popc(listed);
  }
  __syncthreads();
  int count = 0;
#pragma unroll
  for (int group = 0; group < kWindow / 32; ++group) {
    const int turn = group * 32 / THREADS;
    if (group % (THREADS / 32) == warp && factors[turn] != 0) {
      shared.factors[count + earlier_lanes[turn]] = factors[turn];
      shared.rows[count + earlier_lanes[turn]] = threadIdx.x + turn * THREADS;
    }
    count += shared.counts[group];
  }
  __syncthreads();
  return count;
}

/// This thread's share of a column, in the listed rows from `first` up to `end`.
WARPKILN_INLINE void gather(MATH (&values)[kEach], const Shared& shared, const MATH* column, i64 stride, int first,
                            int end) {
#pragma unroll
  for (int each = 0; each < kEach; ++each) {
    values[each] = first + each < end ? column[shared.rows[first + each] * stride] : 0;
  }
}

}  // namespace warpkiln::dense

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AN_SM)
    outer_product(MATH* parts, const MATH* left, const MATH* b, const MATH* right, const int* spans,
                  long long left_stride, long long b_stride, long long right_stride, long long rows, int slices) {
  using namespace warpkiln;
  using namespace warpkiln::dense;
  __shared__ __align__(16) Shared shared;
  const int slice = blockIdx.x % slices;
  int tile = blockIdx.x / slices;
  const Matrix& matrix = matrix_of(tile);
  tile -= matrix.first_tile;
  const int across = ceil_div(matrix.width, kSide);
  const int down = ceil_div(matrix.height, kSide);
  const int first_w = tile % across * kSide;
  const int first_u = tile / across % down * kSide;
  const int copy = tile / across / down;
  const int own = threadIdx.x % kSide;
  const int own_k = threadIdx.x / kSide * kEach;
  const i64 length = (rows + slices - 1) / slices;
  const i64 end_row = min(rows, (slice + 1) * length);
  follow_earlier_kernels();

  WarpTile sums;
  for (i64 first_row = slice * length; first_row < end_row; first_row += kWindow) {
    int listed_column = -1;
    int count = 0;
    for (int each = matrix.first_path; each < matrix.end_path; ++each) {
      const OuterPath& path = kPaths[each];
      if (const int column = path.b.offset + copy * path.b.stride; column != listed_column) {
        count = list_rows(shared, b + first_row * b_stride + column, b_stride, min(end_row - first_row, i64{kWindow}),
                          spans + first_row, rows);
        listed_column = column;
      }
      const MATH* own_left = left + first_row * left_stride + path.left.offset + (first_u + own) * path.left.stride;
      const MATH* own_right =
          right + first_row * right_stride + path.right.offset + (first_w + own) * path.right.stride;
#pragma unroll 1
      for (int first = own_k; first - own_k < count; first += kChunk) {
        MATH lefts[kEach], rights[kEach];
        gather(lefts, shared, own_left, left_stride, first, first_u + own < matrix.height ? count : 0);
        gather(rights, shared, own_right, right_stride, first, first_w + own < matrix.width ? count : 0);
#pragma unroll
        for (int k = 0; k < kEach; ++k) {
          lefts[k] *= first + k < count ? path.coefficient * shared.factors[first + k] : 0;
        }
#pragma unroll
        for (int k = 0; k < kEach; ++k) {
          shared.left[own * kChunkPitch + own_k + k] = lefts[k];
          shared.right[weight_place(own_k + k, own)] = rights[k];
        }
        __syncthreads();
        sums.multiply(shared.left, shared.right, matrix.width - first_w);
        __syncthreads();
      }
    }
  }

  parts += i64{slice} * WIDTH + matrix.offset;
#pragma unroll
  for (int each = 0; each < WarpTile::kSums; ++each) {
    const int u = first_u + sums.row_of(each);
    const int w = first_w + sums.column_of(each);
    if (u >= matrix.height || w >= matrix.width) continue;
    parts[((u * matrix.copies + copy) * matrix.width + w) * matrix.stride] = sums[each];
  }
}
