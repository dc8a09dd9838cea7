// parts[slice, u, v, w] = the sum over paths and the slice's rows of coefficient left[row, u] b[row, v] right[row, w]
//
// A block makes 64 by 64 of the sums of one v. It lists the rows in which b is not zero there, and multiplies only
// those, so a one-hot b costs the same for any number of elements. The order of each sum is fixed.
//
// With SHARE, two launches divide the rows. The second takes those whose b is dense, and adds to the parts. Its blocks
// make 64 v by 64 w of one u, so that the paths are summed before the product and cost no more than one does.
#include "polynomial/spans.cuh"
#include "polynomial/warp_tile.cuh"

namespace warpkiln::dense {

/// One segment of the weights, as [height, copies, width].
struct Matrix {
  int first_tile, end_tile, offset, stride, height, copies, width, first_path, end_path;
};
struct Strided {
  int offset, stride;

  WARPKILN_INLINE int at(int element) const { return offset + element * stride; }
};
struct OuterPath {
  MATH coefficient;
  Strided left, b, right;
};

}  // namespace warpkiln::dense

// It has the arrays kMatrices and kPaths.
#include "generated/outer_product.cuh"

namespace warpkiln::dense {

constexpr int kEach = kSide * kChunk / THREADS;
constexpr bool kOfDenseRows = SHARE == 2;
constexpr int kTurns = 4;
constexpr int kWindow = kTurns * THREADS;

struct Shared {
  MATH left[kSide * kChunkPitch];
  MATH right[kSide * kChunkPitch];
  MATH factors[kWindow];  // b in each listed row.
  int rows[kWindow];
  int counts[kWindow / 32];
};

/// Lists those of the first `rows` that are this launch's and in which the column `b` is not zero, and returns their
/// number. `spans` starts at the same row, and has `all_rows`.
WARPKILN_INLINE int list_rows(Shared& shared, const MATH* b, i64 stride, int rows, const int* spans, i64 all_rows) {
  const int warp = warp_id();
  MATH factors[kTurns];
  int earlier_lanes[kTurns];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const int row = threadIdx.x + turn * THREADS;
    factors[turn] = row >= rows ? 0 : HAS_B && !kOfDenseRows ? b[row * stride] : 1;
    if (SHARE > 0 && row < rows && is_dense_row(spans, all_rows, row) != kOfDenseRows) factors[turn] = 0;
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

/// Adds the outer products of one chunk, of which this thread has `kEach` rows of one column on each side.
WARPKILN_INLINE void add_chunk(WarpTile& sums, Shared& shared, const MATH (&lefts)[kEach], const MATH (&rights)[kEach],
                               int columns) {
  const int own = threadIdx.x % kSide;
  const int own_k = threadIdx.x / kSide * kEach;
#pragma unroll
  for (int k = 0; k < kEach; ++k) {
    shared.left[own * kChunkPitch + own_k + k] = lefts[k];
    shared.right[weight_place(own_k + k, own)] = rights[k];
  }
  __syncthreads();
  sums.multiply(shared.left, shared.right, columns);
  __syncthreads();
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
  int found = 0;
  while (tile >= kMatrices[found].end_tile) ++found;
  const Matrix& matrix = kMatrices[found];
  tile -= matrix.first_tile;
  const int across = ceil_div(matrix.width, kSide);
  const int height = kOfDenseRows ? matrix.copies : matrix.height;
  const int down = ceil_div(height, kSide);
  const int first_w = tile % across * kSide;
  const int top = tile / across % down * kSide;
  const int fixed = tile / across / down;  // The block's one v, or its one u.
  const int own = threadIdx.x % kSide;
  const int own_k = threadIdx.x / kSide * kEach;
  const i64 length = (rows + slices - 1) / slices;
  const i64 end_row = min(rows, (slice + 1) * length);
  follow_earlier_kernels();

  WarpTile sums;
  bool has_sums = !kOfDenseRows;
  for (i64 first_row = slice * length; first_row < end_row; first_row += kWindow) {
    const int window = min(end_row - first_row, i64{kWindow});
    const MATH* lefts_of_window = left + first_row * left_stride;
    const MATH* b_of_window = b + first_row * b_stride;
    const MATH* rights_of_window = right + first_row * right_stride;
    if constexpr (kOfDenseRows) {
      if (matrix.first_path == matrix.end_path) break;
      const int count = list_rows(shared, nullptr, 0, window, spans + first_row, rows);
      const MATH* own_b = b_of_window + kPaths[matrix.first_path].b.at(top + own);
      has_sums |= count > 0;
#pragma unroll 1
      for (int first = own_k; first - own_k < count; first += kChunk) {
        MATH lefts[kEach], rights[kEach], mixed[kEach] = {};
#pragma unroll 1
        for (int each = matrix.first_path; each < matrix.end_path; ++each) {
          const OuterPath& path = kPaths[each];
          gather(lefts, shared, lefts_of_window + path.left.at(fixed), left_stride, first, count);
          gather(rights, shared, rights_of_window + path.right.at(first_w + own), right_stride, first,
                 first_w + own < matrix.width ? count : 0);
#pragma unroll
          for (int k = 0; k < kEach; ++k) mixed[k] += path.coefficient * lefts[k] * rights[k];
        }
        gather(lefts, shared, own_b, b_stride, first, top + own < height ? count : 0);
        add_chunk(sums, shared, lefts, mixed, matrix.width - first_w);
      }
    } else {
      int listed_column = -1;
      int count = 0;
      for (int each = matrix.first_path; each < matrix.end_path; ++each) {
        const OuterPath& path = kPaths[each];
        if (const int column = path.b.at(fixed); column != listed_column) {
          count = list_rows(shared, b_of_window + column, b_stride, window, spans + first_row, rows);
          listed_column = column;
        }
        const MATH* own_left = lefts_of_window + path.left.at(top + own);
        const MATH* own_right = rights_of_window + path.right.at(first_w + own);
#pragma unroll 1
        for (int first = own_k; first - own_k < count; first += kChunk) {
          MATH lefts[kEach], rights[kEach];
          gather(lefts, shared, own_left, left_stride, first, top + own < height ? count : 0);
          gather(rights, shared, own_right, right_stride, first, first_w + own < matrix.width ? count : 0);
#pragma unroll
          for (int k = 0; k < kEach; ++k) {
            lefts[k] *= first + k < count ? path.coefficient * shared.factors[first + k] : 0;
          }
          add_chunk(sums, shared, lefts, rights, matrix.width - first_w);
        }
      }
    }
  }
  if (!has_sums) return;

  parts += i64{slice} * WIDTH + matrix.offset;
#pragma unroll
  for (int each = 0; each < WarpTile::kSums; ++each) {
    const int place = top + sums.row_of(each);
    const int w = first_w + sums.column_of(each);
    if (place >= height || w >= matrix.width) continue;
    const int u_and_v = kOfDenseRows ? fixed * matrix.copies + place : place * matrix.copies + fixed;
    MATH& target = parts[(u_and_v * matrix.width + w) * matrix.stride];
    target = kOfDenseRows ? target + sums[each] : sums[each];
  }
}
