// The dense products of rows of any width, with weights that are shared or picked by an index.
//
// A block makes 64 rows by 64 columns of one segment of out. The sum over paths is formed as a chunk is loaded, so the
// segments may have any strides, and the rest is a matrix product on the matrix cores. A v at which b is zero in all
// rows of the tile is skipped, as are the weights that no row's index picks. So a one-hot b costs what its elements do,
// and with ORDERED a tile has few of those.
#include "polynomial/dense_terms.cuh"
#include "polynomial/spans.cuh"
#include "polynomial/warp_tile.cuh"

namespace warpkiln::dense {

constexpr int kEach = kSide * kChunk / THREADS;
constexpr int kNoPick = 0x7FFFFFFF;

struct Shared {
  MATH a[kSide * kChunkPitch];
  MATH weight[kSide * kChunkPitch];
  MATH factors[MOST_PATHS][kSide];  // Each path's coefficient times b; zero for a row that takes no part.
  int picks[kSide];                 // Each row's row of the weight.
  int rows[kSide];                  // With ORDERED, how far each row lies from the tile's first place.
};

/// `a` is the row at the tile's first place, and `weight` the term's matrix at the tile's first column.
WARPKILN_INLINE void stage_chunk(Shared& shared, const Term& term, const MATH* a, i64 a_stride, const MATH* weight,
                                 int columns, int first_k) {
  // Neighbouring threads take neighbours in memory.
  constexpr int kAcross = DEPTH_FIRST ? kChunk : kSide;
  constexpr int kStepK = DEPTH_FIRST ? 0 : THREADS / kAcross;
  constexpr int kStepN = DEPTH_FIRST ? THREADS / kAcross : 0;
  const int weight_k = DEPTH_FIRST ? threadIdx.x % kAcross : threadIdx.x / kAcross;
  const int weight_n = DEPTH_FIRST ? threadIdx.x / kAcross : threadIdx.x % kAcross;
  const int depth = term.depth - first_k;
  weight += i64{first_k + weight_k} * term.depth_step + i64{weight_n} * term.column_step;
  const i64 weight_step = i64{kStepK} * term.depth_step + i64{kStepN} * term.column_step;
  MATH weights[kEach];
#pragma unroll
  for (int each = 0; each < kEach; ++each, weight += weight_step) {
    weights[each] = weight_k + each * kStepK < depth && weight_n + each * kStepN < columns ? *weight : 0;
  }

  const int k = threadIdx.x % kChunk;
  const int first_row = threadIdx.x / kChunk * kEach;
  MATH mixed[kEach] = {};
#pragma unroll 1
  for (int path = term.first_path; path < term.end_path && k < depth; ++path) {
    const MATH* from = a + kPaths[path].a_offset + i64{first_k + k} * kPaths[path].a_stride;
    const MATH* factors = shared.factors[path - term.first_path] + first_row;
    const MATH* next = from + first_row * a_stride;
    MATH values[kEach];
#pragma unroll
    for (int each = 0; each < kEach; ++each, next += a_stride) {
      values[each] = factors[each] == 0 ? 0 : ORDERED ? from[shared.rows[first_row + each] * a_stride] : *next;
    }
#pragma unroll
    for (int each = 0; each < kEach; ++each) mixed[each] += factors[each] * values[each];
  }
#pragma unroll
  for (int each = 0; each < kEach; ++each) {
    shared.a[(first_row + each) * kChunkPitch + k] = mixed[each];
    shared.weight[weight_place(weight_k + each * kStepK, weight_n + each * kStepN)] = weights[each];
  }
}

/// The least pick of the tile that is above `pick`.
WARPKILN_INLINE int pick_after(const Shared& shared, int pick) {
  const int low = shared.picks[lane_id()];
  const int high = shared.picks[lane_id() + 32];
  return __reduce_min_sync(~0U, min(low > pick ? low : kNoPick, high > pick ? high : kNoPick));
}

}  // namespace warpkiln::dense

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AN_SM)
    dense_product(MATH* out, const MATH* a, const MATH* b, const MATH* weight, const INDEX_T* index, const int* order,
                  const int* spans, long long out_stride, long long a_stride, long long b_stride,
                  long long weight_stride, long long bound, long long rows) {
  using namespace warpkiln;
  using namespace warpkiln::dense;
  __shared__ __align__(16) Shared shared;
  const Columns tile = kTiles[blockIdx.x % TILES];
  const i64 first_row = i64{blockIdx.x / TILES} * kSide;
  const int own_row = threadIdx.x % kSide;
  follow_earlier_kernels();
  const bool exists = first_row + own_row < rows;
  const i64 row = first_row + own_row + (ORDERED && exists ? order[first_row + own_row] : 0);
  const int first_nonzero = ORDERED && exists ? spans[row] : 0;
  const int last_nonzero = ORDERED && exists ? spans[rows + row] : 0;
  const bool is_own = exists && !(LEAVES_DENSE_ROWS && is_dense_row(spans, rows, row));
  const i64 picked = !is_own ? -1 : INDEXED ? index[row] : 0;
  const int own_pick = picked < 0 || picked >= bound ? kNoPick : weight_stride == 0 ? 0 : picked;
  if (threadIdx.x < kSide) shared.picks[own_row] = own_pick;
  if (ORDERED && threadIdx.x < kSide) shared.rows[own_row] = row - first_row;
  __syncthreads();

  WarpTile sums;
  for (int pick = pick_after(shared, -1); pick != kNoPick; pick = pick_after(shared, pick)) {
    for (int each = tile.first_term; each < tile.end_term; ++each) {
      const Term& term = kTerms[each];
      for (int copy = 0; copy < term.copies; ++copy) {
        bool takes_part = false;
        for (int path = term.first_path + threadIdx.x / kSide; path < term.end_path; path += THREADS / kSide) {
          MATH factor = own_pick == pick ? kPaths[path].coefficient : 0;
          if (HAS_B && own_pick == pick) {
            const int column = kPaths[path].b_offset + copy * kPaths[path].b_stride;
            factor *= !ORDERED || (column >= first_nonzero && column <= last_nonzero) ? b[row * b_stride + column] : 0;
          }
          shared.factors[path - term.first_path][own_row] = factor;
          takes_part |= factor != 0;
        }
        if (!__syncthreads_or(takes_part)) continue;
        const MATH* matrix = weight + pick * weight_stride + term.offset + i64{copy} * term.copy_step +
                             i64{tile.first} * term.column_step;
#pragma unroll 1
        for (int first_k = 0; first_k < term.depth; first_k += kChunk) {
          stage_chunk(shared, term, a + first_row * a_stride, a_stride, matrix, tile.count, first_k);
          __syncthreads();
          sums.multiply(shared.a, shared.weight, tile.count);
          __syncthreads();
        }
      }
    }
  }

  out += first_row * out_stride + tile.offset + i64{tile.first} * tile.stride;
#pragma unroll
  for (int each = 0; each < WarpTile::kSums; ++each) {
    const int place = sums.row_of(each);
    const int column = sums.column_of(each);
    if (first_row + place >= rows || column >= tile.count) continue;
    MATH& target = out[(ORDERED ? shared.rows[place] : place) * out_stride + i64{column} * tile.stride];
    target = ADDS ? target + sums[each] : sums[each];
  }
}
