// Adds to the parts of `outer_product` those of the rows whose b is dense.
//
// The paths are summed before the product, so all components of an irrep cost the matrix cores what one does. A block
// makes 8 u, up to 96 v and 16 w, with a warp for each u. The rows are the product's depth.
#include "device/piece.cuh"
#include "polynomial/dense_multiply.cuh"
#include "polynomial/outer_terms.cuh"
#include "polynomial/spans.cuh"

namespace warpkiln::dense {

constexpr int kSteps = 4;  // Of 8 rows, of which a lane has two neighbours.
constexpr int kRows = 8 * kSteps;
constexpr int kHeight = THREADS / 32;
constexpr int kCopies = 8 * STRIPS;
constexpr int kColumns = 16;

using Staged = Prepared<MATH, 2>[kSteps][STRIPS][32];

/// `b` is at the chunk's first row and the block's first copy. The rows that lack their bit in `dense` become zeros.
WARPKILN_INLINE void stage_b(Staged& staged, const MATH* b, i64 stride, int copy_stride, int copies, u32 dense) {
  constexpr int kTurns = (STRIPS + 1) / 2;
  const int pair = threadIdx.x / 16;
  b += 2 * pair * stride;
  MATH values[kTurns][2];
#pragma unroll
  for (int each = 0; each < 2 * kTurns; ++each) {
    const int copy = threadIdx.x % 16 + each / 2 * 16;
    const bool counts = copy < copies && (dense >> (2 * pair + each % 2) & 1) != 0;
    values[each / 2][each % 2] = counts ? (b + each % 2 * stride)[copy * copy_stride] : 0;
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const int strip = 2 * turn + threadIdx.x / 8 % 2;
    if (strip < STRIPS) staged[pair / 4][strip][place_in_tile(pair % 4, threadIdx.x % 8)] = prepare(values[turn]);
  }
  __syncthreads();
}

/// Adds a path's left[row, u] right[row, w] for a lane's rows and its two w. The pointers are at its first row.
WARPKILN_INLINE void mix(MATH (&mixed)[kSteps][4], MATH coefficient, const MATH* left, i64 left_stride,
                         const MATH* right, i64 right_stride, int second_w, int rows) {
  MATH values[2 * kSteps][3];
#pragma unroll
  for (int each = 0; each < 2 * kSteps; ++each) {
    const bool exists = each / 2 * 8 + each % 2 < rows;
    values[each][0] = exists ? *right : 0;
    values[each][1] = exists ? right[second_w] : 0;
    values[each][2] = exists ? *left : 0;
    left += (each % 2 == 0 ? 1 : 7) * left_stride;
    right += (each % 2 == 0 ? 1 : 7) * right_stride;
  }
#pragma unroll
  for (int each = 0; each < 4 * kSteps; ++each)
    mixed[each / 4][each % 4] += coefficient * values[each / 2][2] * values[each / 2][each % 2];
}

template <int COUNT>
WARPKILN_INLINE void prefetch_run(const MATH* row, const Strided& segment, int first, int size) {
#pragma unroll
  for (int at = 0; at < COUNT; at += 32 / sizeof(MATH))
    prefetch_to_l1(row + segment.offset + min(first + at, size - 1) * segment.stride);
}

}  // namespace warpkiln::dense

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AN_SM)
    dense_outer_product(MATH* parts, const MATH* left, const MATH* b, const MATH* right, const int* spans,
                        long long left_stride, long long b_stride, long long right_stride, long long rows, int slices) {
  using namespace warpkiln;
  using namespace warpkiln::dense;
  __shared__ Staged staged;
  const int slice = blockIdx.x / TILES;
  const Matrix& matrix = matrix_of(blockIdx.x % TILES);
  const int tile = blockIdx.x % TILES - matrix.first_tile;
  const int across = ceil_div(matrix.width, kColumns);
  const int down = ceil_div(matrix.height, kHeight);
  const int first_w = tile % across * kColumns;
  const int first_u = tile / across % down * kHeight;
  const int w = first_w + lane_id() / 4;
  const int u = first_u + warp_id();
  const int own_path = matrix.first_path + warp_id();  // Whose next rows this warp brings into L1.
  const int first_copy = tile / across / down * kCopies;
  const i64 length = (rows + slices - 1) / slices;
  const i64 end_row = min(rows, (slice + 1) * length);
  follow_earlier_kernels();
  bool has_rows = false;
  for (i64 row = slice * length + threadIdx.x; row < end_row; row += THREADS)
    has_rows |= is_dense_row(spans, rows, row);
  if (matrix.first_path == matrix.end_path || !__syncthreads_or(has_rows)) return;

  // What lies past the matrix is read from its edge, and not stored.
  const int read_u = min(u, matrix.height - 1);
  const int read_w[2] = {min(w, matrix.width - 1), min(w + 8, matrix.width - 1)};
  const Strided& of_b = kPaths[matrix.first_path].b;
  MATH sums[STRIPS][4] = {};
  for (i64 first = slice * length; first < end_row; first += kRows) {
    const int count = min(end_row - first, i64{kRows});
    const u32 dense = __ballot_sync(~0U, lane_id() < count && is_dense_row(spans, rows, first + lane_id()));
    if (dense == 0) continue;
    stage_b(staged, b + first * b_stride + of_b.offset + first_copy * of_b.stride, b_stride, of_b.stride,
            matrix.copies - first_copy, dense);
    if (const i64 row = first + kRows + lane_id(); row < end_row && own_path < matrix.end_path) {
      const OuterPath& path = kPaths[own_path];
      prefetch_run<kHeight>(left + row * left_stride, path.left, first_u, matrix.height);
      prefetch_run<kColumns>(right + row * right_stride, path.right, first_w, matrix.width);
    }
    const int own = lane_id() % 4 * 2;
    MATH mixed[kSteps][4] = {};
#pragma unroll 1
    for (int index = matrix.first_path; index < matrix.end_path; ++index) {
      const OuterPath& path = kPaths[index];
      mix(mixed, path.coefficient, left + (first + own) * left_stride + (path.left.offset + read_u * path.left.stride),
          left_stride, right + (first + own) * right_stride + (path.right.offset + read_w[0] * path.right.stride),
          right_stride, (read_w[1] - read_w[0]) * path.right.stride, count - own);
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto prepared = prepare(mixed[step]);
#pragma unroll
      for (int strip = 0; strip < STRIPS; ++strip)
        add_product(sums[strip], prepared, staged[step][strip][own_place_in_tile()]);
    }
  }

  parts += i64{slice} * WIDTH + matrix.offset;
#pragma unroll
  for (int each = 0; each < 4 * STRIPS; ++each) {
    const int copy = first_copy + each / 4 * 8 + lane_id() % 4 * 2 + each % 2;
    const int column = w + each / 2 % 2 * 8;
    if (u >= matrix.height || copy >= matrix.copies || column >= matrix.width) continue;
    parts[((u * matrix.copies + copy) * matrix.width + column) * matrix.stride] += sums[each / 4][each % 4];
  }
}
