// A dense product whose two factors are both features, as in the gradient by a vector of elements.
//
// A block makes 64 rows by 32 columns of one slice's part, and the slices take turns at 8 copies. A lane keeps 16
// depths of every path of a in registers while it goes through the copies, and mixes them straight into the left
// operand.
#include "polynomial/dense_multiply.cuh"
#include "polynomial/staged_features.cuh"

namespace warpkiln::dense {

constexpr int kRows = 64;
constexpr int kStrips = STRIPS;  // Of 8 columns.
constexpr int kSteps = 2;        // Of 8 depths, of which a lane has two neighbours.
constexpr int kCopies = 8;

using Staged = Prepared<MATH, 2>[kCopies][kSteps][kStrips][32];

/// `matrix` is the term's, at the block's first column.
WARPKILN_INLINE void stage_weights(Staged& staged, const Term& term, const MATH* matrix, int first_k, int first_copy,
                                   int columns) {
  const int pair = threadIdx.x % 8;
  const int first_n = threadIdx.x / 8 % 2;
  const int copy = threadIdx.x / 16;
  const int k = first_k + 2 * pair;
  const int count = first_copy + copy < term.copies ? columns - first_n : 0;
  const int counts[2] = {k < term.depth ? count : 0, k + 1 < term.depth ? count : 0};
  matrix += k * term.depth_step + (first_copy + copy) * term.copy_step + first_n * term.column_step;
  const MATH* of_depth[2] = {matrix, matrix + term.depth_step};
  MATH values[4 * kStrips][2];
#pragma unroll
  for (int each = 0; each < 8 * kStrips; ++each) {
    values[each / 2][each % 2] = each / 2 * 2 < counts[each % 2] ? *of_depth[each % 2] : 0;
    of_depth[each % 2] += 2 * term.column_step;
  }
  __syncthreads();
#pragma unroll
  for (int each = 0; each < 4 * kStrips; ++each)
    staged[copy][pair / 4][each / 4][place_in_tile(pair % 4, first_n + each % 4 * 2)] = prepare(values[each]);
  __syncthreads();
}

/// A lane's two rows of a chunk of a, for each path of a term, times the path's coefficient.
struct Features {
  MATH values[MOST_PATHS][kSteps][4];

  /// Past the term's paths they are zero.
  WARPKILN_INLINE Features(const Term& term, const MATH* const (&a)[2], int first_k) {
#pragma unroll
    for (int index = 0; index < MOST_PATHS; ++index) {
      const Path& path = kPaths[min(term.first_path + index, term.end_path - 1)];
#pragma unroll
      for (int each = 0; each < 4 * kSteps; ++each) {
        const int k = first_k + each / 4 * 8 + lane_id() % 4 * 2 + each / 2 % 2;
        const bool exists = k < term.depth && term.first_path + index < term.end_path;
        values[index][each / 4][each % 4] =
            exists ? path.coefficient * a[each % 2][path.a_offset + k * path.a_stride] : 0;
      }
    }
  }
};

/// Adds one staged chunk of copies to `sums`.
struct AddChunk {
  MATH (&sums)[kStrips][4];
  const Features& features;
  const Staged& staged;
  const StagedFeatures<MOST_PATHS>& b;
  int paths;

  template <int COUNT>
  WARPKILN_INLINE void operator()(PathCount<COUNT> /*paths*/) const {
#pragma unroll(sizeof(MATH) == 8 && COUNT <= 3 ? 2 : 1)
    for (int copy = 0; copy < kCopies; ++copy) {
      MATH mixed[kSteps][4] = {};
#pragma unroll
      for (int index = 0; index < COUNT; ++index) {
        const auto factor = b.at(index < COUNT - 1 ? index : paths - 1, copy);
#pragma unroll
        for (int each = 0; each < 4 * kSteps; ++each)
          mixed[each / 4][each % 4] += factor.of_row[each % 2] * features.values[index][each / 4][each % 4];
      }
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const auto left = prepare(mixed[step]);
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip)
          add_product(sums[strip], left, staged[copy][step][strip][own_place_in_tile()]);
      }
    }
  }
};

}  // namespace warpkiln::dense

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AN_SM)
    b_gradient(MATH* parts, const MATH* a, const MATH* b, const MATH* weight, long long a_stride, long long b_stride,
               long long rows, int slices) {
  using namespace warpkiln;
  using namespace warpkiln::dense;
  auto& staged = shared_at<Staged>(shared_base());
  auto& factors = (&shared_at<StagedFeatures<MOST_PATHS>>(shared_base() + sizeof(Staged)))[warp_id()];
  static_assert(sizeof(Staged) + THREADS / 32 * sizeof(factors) == SHARED_BYTES);
  const Columns& tile = kTiles[blockIdx.x % TILES];
  const int slice = blockIdx.x / TILES % slices;
  const i64 upper_row = i64{blockIdx.x / TILES / slices} * kRows + warp_id() * 16 + lane_id() / 4;
  const i64 own_rows[2] = {min(upper_row, rows - 1), min(upper_row + 8, rows - 1)};
  const MATH* const own_a[2] = {a + own_rows[0] * a_stride, a + own_rows[1] * a_stride};
  const MATH* const own_b[2] = {b + own_rows[0] * b_stride, b + own_rows[1] * b_stride};
  follow_earlier_kernels();

  MATH sums[kStrips][4] = {};
  for (int index = tile.first_term; index < tile.end_term; ++index) {
    const Term& term = kTerms[index];
    const MATH* matrix = weight + term.offset + tile.first * term.column_step;
    for (int first_k = 0; first_k < term.depth; first_k += 8 * kSteps) {
      const Features features(term, own_a, first_k);
      for (int first_copy = slice * kCopies; first_copy < term.copies; first_copy += slices * kCopies) {
        factors.load<false>(term, own_b, first_copy,
                            [&] { stage_weights(staged, term, matrix, first_k, first_copy, tile.count); });
        // In f32, summing a chunk apart keeps the rounding of so long a sum small.
        constexpr bool kSumsApart = sizeof(MATH) == 4;
        MATH of_chunk[kStrips][4] = {};
        const int paths = term.end_path - term.first_path;
        with_path_count<MOST_PATHS>(paths, AddChunk{kSumsApart ? of_chunk : sums, features, staged, factors, paths});
#pragma unroll
        for (int each = 0; each < 4 * kStrips * kSumsApart; ++each)
          sums[each / 4][each % 4] += of_chunk[each / 4][each % 4];
      }
    }
  }

#pragma unroll
  for (int each = 0; each < 4 * kStrips; ++each) {
    const i64 row = upper_row + each / 2 % 2 * 8;
    const int column = each / 4 * 8 + lane_id() % 4 * 2 + each % 2;
    if (row >= rows || column >= tile.count) continue;
    parts[(row * slices + slice) * WIDTH + tile.offset + (tile.first + column) * tile.stride] =
        sums[each / 4][each % 4];
  }
}
