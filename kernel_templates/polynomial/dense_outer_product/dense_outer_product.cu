// Adds to the parts of `outer_product` those of the rows whose b is dense.
//
// The paths are summed before the product, so all components of an irrep cost the matrix cores what one does. A block
// makes 8 u, up to 96 v and 16 w, with a warp for each u. The rows are the product's depth.
#include "polynomial/dense_multiply.cuh"
#include "polynomial/outer_terms.cuh"
#include "polynomial/spans.cuh"

namespace warpkiln::dense {

constexpr int kSteps = 16 / sizeof(MATH);  // Of 8 rows, of which a lane has two neighbours.
constexpr int kRows = 8 * kSteps;
constexpr int kHeight = THREADS / 32;
constexpr int kCopies = 8 * STRIPS;
constexpr int kColumns = 16;
constexpr int kMostPaths = 7;  // In one sweep over the rows.

struct alignas(2 * sizeof(MATH)) RowPair {
  MATH of_row[2];
};

struct Rows {
  const MATH* first;
  i64 stride;

  /// One element of a segment in two neighbouring rows, of which there are `count`.
  WARPKILN_INLINE RowPair pair(int number, const Strided& segment, int element, int count) const {
    const MATH* upper = first + 2 * number * stride + (segment.offset + element * segment.stride);
    return {2 * number < count ? upper[0] : 0, 2 * number + 1 < count ? upper[stride] : 0};
  }
};

/// One chunk of rows in shared memory.
struct Staged {
  Prepared<MATH, 2> b[kSteps][STRIPS][32];
  RowPair left[kMostPaths][kHeight][kRows / 2];  // Times the path's coefficient.
  RowPair right[kMostPaths][kSteps][kColumns / 8][32];
};

/// What one block sums in one sweep.
struct Sweep {
  const Matrix& matrix;
  int first_u, first_copy, first_w, first_path;

  WARPKILN_INLINE int paths() const { return min(kMostPaths, matrix.end_path - first_path); }
};

/// A thread's share of a chunk, which is on its way while the chunk before is summed. Each factor of a path is spread
/// over the block in pairs of rows. What lies past the matrix or the rows is zero.
class Incoming {
 public:
  /// The operands are at the chunk's first row.
  WARPKILN_INLINE void load(const Sweep& sweep, Rows left, Rows b, Rows right, int rows) {
    const Matrix& matrix = sweep.matrix;
    const Strided& of_b = kPaths[matrix.first_path].b;
    int first_copy = sweep.first_copy;
    asm volatile("" : "+r"(first_copy));
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int copy = first_copy + copy_of(turn);
      b_[turn] = b.pair(pair_of_b(), of_b, copy, copy < matrix.copies && copy_of(turn) < kCopies ? rows : 0);
    }
    int u = sweep.first_u + threadIdx.x % kHeight;
    int w = sweep.first_w + threadIdx.x % kColumns;
    asm volatile("" : "+r"(u), "+r"(w));  // Or every path's addresses are kept in registers.
#pragma unroll
    for (int index = 0; index < kMostPaths; ++index) {
      if (index == sweep.paths()) break;
      const OuterPath& path = kPaths[sweep.first_path + index];
      left_[index] = left.pair(threadIdx.x / kHeight, path.left, u, u < matrix.height ? rows : 0);
      right_[index] = right.pair(threadIdx.x / kColumns, path.right, w, w < matrix.width ? rows : 0);
    }
  }

  /// The rows that lack their bit in `dense` get zeros for b.
  WARPKILN_INLINE void stage(Staged& staged, const Sweep& sweep, u32 dense) const {
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int pair = pair_of_b();
      const u32 own = dense >> 2 * pair;
      const MATH values[] = {(own & 1) != 0 ? b_[turn].of_row[0] : 0, (own & 2) != 0 ? b_[turn].of_row[1] : 0};
      if (copy_of(turn) < kCopies)
        staged.b[pair / 4][copy_of(turn) / 8][place_in_tile(pair % 4, threadIdx.x % 8)] = prepare(values);
    }
#pragma unroll
    for (int index = 0; index < kMostPaths; ++index) {
      if (index == sweep.paths()) break;
      const MATH factor = kPaths[sweep.first_path + index].coefficient;
      if (const int pair = threadIdx.x / kHeight; pair < kRows / 2) {
        staged.left[index][threadIdx.x % kHeight][pair] = {factor * left_[index].of_row[0],
                                                           factor * left_[index].of_row[1]};
      }
      if (const int pair = threadIdx.x / kColumns; pair < kRows / 2)
        staged.right[index][pair / 4][threadIdx.x / 8 % 2][place_in_tile(pair % 4, threadIdx.x % 8)] = right_[index];
    }
    __syncthreads();
  }

 private:
  static constexpr int kCopiesAtOnce = THREADS / (kRows / 2);
  static constexpr int kTurns = ceil_div(kCopies, kCopiesAtOnce);

  static WARPKILN_INLINE int pair_of_b() { return threadIdx.x / kCopiesAtOnce; }
  static WARPKILN_INLINE int copy_of(int turn) { return turn * kCopiesAtOnce + threadIdx.x % kCopiesAtOnce; }

  RowPair b_[kTurns];
  RowPair left_[kMostPaths];
  RowPair right_[kMostPaths];
};

/// Each warp sums left[row, u] right[row, w] over the paths, for its u, and multiplies that by b.
WARPKILN_INLINE void add_chunk(MATH (&sums)[STRIPS][4], const Staged& staged, int paths) {
  MATH mixed[kSteps][4] = {};
#pragma unroll 1
  for (int index = 0; index < paths; ++index) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const RowPair left = staged.left[index][threadIdx.x / 32][4 * step + lane_id() % 4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const RowPair right = staged.right[index][step][half][own_place_in_tile()];
        mixed[step][half] += left.of_row[0] * right.of_row[0];
        mixed[step][2 + half] += left.of_row[1] * right.of_row[1];
      }
    }
  }
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const auto prepared = prepare(mixed[step]);
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip)
      add_product(sums[strip], prepared, staged.b[step][strip][own_place_in_tile()]);
  }
}

}  // namespace warpkiln::dense

extern "C" __global__ void __launch_bounds__(THREADS, 1)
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
  Sweep sweep{matrix, tile / across % down * kHeight, tile / across / down * kCopies, tile % across * kColumns,
              matrix.first_path};
  const i64 length = (rows + slices - 1) / slices;
  const i64 end_row = min(rows, (slice + 1) * length);
  follow_earlier_kernels();
  bool has_rows = false;
  for (i64 row = slice * length + threadIdx.x; row < end_row; row += THREADS)
    has_rows |= is_dense_row(spans, rows, row);
  if (matrix.first_path == matrix.end_path || !__syncthreads_or(has_rows)) return;

  MATH sums[STRIPS][4] = {};
  Incoming incoming;
  Span span;
  const auto load = [&](i64 first) {
    const int count = min(end_row - first, i64{kRows});
    incoming.load(sweep, {left + first * left_stride, left_stride}, {b + first * b_stride, b_stride},
                  {right + first * right_stride, right_stride}, count);
    span = lane_id() < count ? Span::of(spans, rows, first + lane_id()) : Span();
  };
  for (; sweep.first_path < matrix.end_path; sweep.first_path += kMostPaths) {
    load(slice * length);
#pragma unroll 1
    for (i64 first = slice * length; first < end_row; first += kRows) {
      const u32 dense = __ballot_sync(~0U, span.is_dense());
      if (dense != 0) incoming.stage(staged, sweep, dense);
      if (first + kRows < end_row) load(first + kRows);
      if (dense != 0) add_chunk(sums, staged, sweep.paths());
    }
  }

  parts += i64{slice} * WIDTH + matrix.offset;
  const int u = sweep.first_u + threadIdx.x / 32;
#pragma unroll
  for (int each = 0; each < 4 * STRIPS; ++each) {
    const int copy = sweep.first_copy + each / 4 * 8 + lane_id() % 4 * 2 + each % 2;
    const int column = sweep.first_w + lane_id() / 4 + each / 2 % 2 * 8;
    if (u >= matrix.height || copy >= matrix.copies || column >= matrix.width) continue;
    parts[((u * matrix.copies + copy) * matrix.width + column) * matrix.stride] += sums[each / 4][each % 4];
  }
}
