// Adds the dense products of the rows whose b is dense, which `dense_product` leaves out.
//
// The components of an irrep have the same weights. So the matrix cores first sum b[row, v] weight[k, v, n] over v,
// once for the whole group of segments, and each segment then takes one multiply-add for each k. A block makes 64 rows
// by 16 columns of every segment in a group. The table has MEMBERS whole segments for each group, and its terms have a
// path for each of them.
#include "polynomial/dense_multiply.cuh"
#include "polynomial/spans.cuh"
#include "polynomial/staged_features.cuh"

namespace warpkiln::dense {

constexpr int kRows = 64;
constexpr int kColumns = 16;
constexpr int kDepths = THREADS / kColumns;
constexpr int kCopies = 8 * STEPS;
constexpr int kDepthPitch = STEPS * 2 * 32 + 1;  // A tile for each step and strip, and a gap between the banks.

using Staged = Prepared<MATH, 2>;

/// `matrix` is the term's, at the block's first column and the chunk's first copy.
WARPKILN_INLINE void stage_weights(Staged* staged, const Term& term, const MATH* matrix, int first_k, int copies,
                                   int columns) {
  const int k = DEPTH_FIRST ? threadIdx.x % kDepths : threadIdx.x / kColumns;
  const int n = DEPTH_FIRST ? threadIdx.x / kDepths : threadIdx.x % kColumns;
  const int count = first_k + k < term.depth && n < columns ? copies : 0;
  matrix += (first_k + k) * term.depth_step + n * term.column_step;
  MATH values[kCopies / 2][2];
#pragma unroll
  for (int copy = 0; copy < kCopies; ++copy, matrix += term.copy_step)
    values[copy / 2][copy % 2] = copy < count ? *matrix : 0;
  __syncthreads();
#pragma unroll
  for (int pair = 0; pair < kCopies / 2; ++pair)
    staged[k * kDepthPitch + (pair / 4 * 2 + n / 8) * 32 + place_in_tile(pair % 4, n % 8)] = prepare(values[pair]);
  __syncthreads();
}

/// A warp's 16 rows of a chunk of b. In each step, a lane has two neighbouring copies.
struct Factors {
  Prepared<MATH, 4> steps[STEPS];

  WARPKILN_INLINE Factors(const MATH* const (&b)[2], int stride, int copies) {
#pragma unroll
    for (int each = 0; each < 4 * STEPS; ++each) {
      const int copy = each / 4 * 8 + lane_id() % 4 * 2 + each / 2 % 2;
      steps[each / 4].set(each % 4, copy < copies ? b[each % 2][copy * stride] : 0);
    }
  }

  /// The rows' own weights at one depth, in two strips of 8 columns.
  WARPKILN_INLINE void weigh(MATH (&weights)[2][4], const Staged* staged) const {
    staged += own_place_in_tile();
#pragma unroll
    for (int tile = 0; tile < 2 * STEPS; ++tile) add_product(weights[tile % 2], steps[tile / 2], staged[32 * tile]);
  }
};

/// Adds one staged chunk to the sums of a group's segments. A member too many sums what is not stored.
struct AddChunk {
  MATH (&sums)[MEMBERS][2][4];
  const Factors& factors;
  const Staged* staged;
  const StagedFeatures<MEMBERS>& features;

  template <int COUNT>
  WARPKILN_INLINE void operator()(PathCount<COUNT> /*members*/) const {
#pragma unroll(sizeof(MATH) == 4 ? 1 : COUNT <= 3 ? 4 : COUNT <= 5 ? 2 : 1)
    for (int k = 0; k < kDepths; ++k) {
      MATH weights[2][4] = {};
      factors.weigh(weights, staged + k * kDepthPitch);
#pragma unroll
      for (int member = 0; member < COUNT; ++member) {
        const auto left = features.at(member, k);
#pragma unroll
        for (int each = 0; each < 8; ++each)
          sums[member][each / 4][each % 4] += left.of_row[each / 2 % 2] * weights[each / 4][each % 4];
      }
    }
  }
};

}  // namespace warpkiln::dense

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AN_SM)
    row_weights_product(MATH* out, const MATH* a, const MATH* b, const MATH* weight, const int* spans,
                        long long out_stride, long long a_stride, long long b_stride, long long rows) {
  using namespace warpkiln;
  using namespace warpkiln::dense;
  auto& staged = shared_at<Staged[kDepths * kDepthPitch]>(shared_base());
  auto& features = (&shared_at<StagedFeatures<MEMBERS>>(shared_base() + sizeof(staged)))[warp_id()];
  static_assert(sizeof(staged) + THREADS / 32 * sizeof(features) == SHARED_BYTES);
  // Blocks that run together read the same weights.
  const u32 row_tiles = gridDim.x / (GROUPS * STRIPS);
  const Columns* group = kTiles + blockIdx.x / row_tiles / STRIPS * MEMBERS;
  const int first_column = blockIdx.x / row_tiles % STRIPS * kColumns;
  const int columns = group[0].count - first_column;
  const i64 upper_row = i64{blockIdx.x % row_tiles} * kRows + warp_id() * 16 + lane_id() / 4;
  const i64 own_rows[2] = {min(upper_row, rows - 1), min(upper_row + 8, rows - 1)};
  follow_earlier_kernels();
  const bool takes_part[2] = {upper_row < rows && is_dense_row(spans, rows, own_rows[0]),
                              upper_row + 8 < rows && is_dense_row(spans, rows, own_rows[1])};
  if (columns <= 0 || !__syncthreads_or(takes_part[0] || takes_part[1])) return;

  const MATH* const own_a[2] = {a + own_rows[0] * a_stride, a + own_rows[1] * a_stride};
  MATH sums[MEMBERS][2][4] = {};
  for (int index = 0; index < group[0].end_term - group[0].first_term; ++index) {
    const Term& term = kTerms[group[0].first_term + index];
    const int members = term.end_path - term.first_path;
    const Path& first_path = kPaths[term.first_path];
    for (int first_copy = 0; first_copy < term.copies; first_copy += kCopies) {
      const MATH* of_b = b + first_path.b_offset + first_copy * first_path.b_stride;
      const Factors factors({of_b + own_rows[0] * b_stride, of_b + own_rows[1] * b_stride}, first_path.b_stride,
                            term.copies - first_copy);
      const MATH* matrix =
          weight + term.offset + i64{first_copy} * term.copy_step + i64{first_column} * term.column_step;
#pragma unroll 1
      for (int k = 0; k < term.depth; k += kDepths) {
        features.load<true>(term, own_a, k,
                            [&] { stage_weights(staged, term, matrix, k, term.copies - first_copy, columns); });
        with_path_count<MEMBERS>(members, AddChunk{sums, factors, staged, features});
      }
    }
  }

#pragma unroll
  for (int member = 0; member < MEMBERS; ++member) {
    const Columns& segment = group[member];
#pragma unroll
    for (int each = 0; each < 8; ++each) {
      const int half = each / 2 % 2;
      const int column = first_column + each / 4 * 8 + lane_id() % 4 * 2 + each % 2;
      if (!takes_part[half] || column >= segment.count) continue;
      out[own_rows[half] * out_stride + segment.offset + column * segment.stride] += sums[member][each / 4][each % 4];
    }
  }
}
