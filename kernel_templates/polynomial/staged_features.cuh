// A warp's copy of some features of its 16 rows, for a kernel that takes them one element at a time.
#pragma once

#include "device/numeric.cuh"
#include "polynomial/dense_terms.cuh"

namespace warpkiln::dense {

/// Eight neighbouring elements for each path of a term. Read from global memory, every one would touch eight lines, and
/// rows that lie a power of two apart would push each other out of L1.
template <int PATHS>
struct StagedFeatures {
  /// Of a lane's upper row and its lower one.
  struct alignas(2 * sizeof(MATH)) Pair {
    MATH of_row[2];
  };

  Pair pairs[PATHS][8][8];

  /// `rows` are the lane's two. OF_A takes the path's a times its coefficient, and else it takes its b.
  /// `meanwhile` runs while they are on their way.
  template <bool OF_A, class Meanwhile>
  WARPKILN_INLINE void load(const Term& term, const MATH* const (&rows)[2], int first, Meanwhile meanwhile) {
    const int last = (OF_A ? term.depth : term.copies) - 1;
    Pair own[PATHS][2];
#pragma unroll
    for (int each = 0; each < 2 * PATHS; ++each) {
      if (term.first_path + each / 2 == term.end_path) break;
      const Path& path = kPaths[term.first_path + each / 2];
      const int element = min(first + static_cast<int>(lane_id()) % 4 + each % 2 * 4, last);
      const int column = OF_A ? path.a_offset + element * path.a_stride : path.b_offset + element * path.b_stride;
      own[each / 2][each % 2] = {rows[0][column], rows[1][column]};
    }
    meanwhile();
    __syncwarp();
#pragma unroll
    for (int each = 0; each < 2 * PATHS; ++each) {
      if (term.first_path + each / 2 == term.end_path) break;
      const MATH factor = OF_A ? kPaths[term.first_path + each / 2].coefficient : 1;
      const Pair& pair = own[each / 2][each % 2];
      pairs[each / 2][lane_id() % 4 + each % 2 * 4][lane_id() / 4] = {factor * pair.of_row[0], factor * pair.of_row[1]};
    }
    __syncwarp();
  }

  WARPKILN_INLINE Pair at(int path, int element) const { return pairs[path][element][lane_id() / 4]; }
};

template <int COUNT>
struct PathCount {
  static constexpr int kValue = COUNT;
};

/// Calls `visit(PathCount<N>())`, so that a loop over a term's paths has no branches. N is `paths`, or one more if that
/// is even and less than `MOST`.
template <int MOST, int COUNT = 1, class Visit>
WARPKILN_INLINE void with_path_count(int paths, Visit visit) {
  if constexpr (COUNT >= MOST) {
    visit(PathCount<MOST>());
  } else {
    paths <= COUNT ? visit(PathCount<COUNT>()) : with_path_count<MOST, COUNT + 2>(paths, visit);
  }
}

}  // namespace warpkiln::dense
