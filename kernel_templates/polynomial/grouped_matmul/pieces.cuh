// Rows sorted by group, cut into pieces that each lie in one group.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

struct GroupPiece {
  int group;  // One past the last for the rows that no group has.
  int first_row;
  int rows;  // None or fewer if the slot is idle.
};

/// The pieces of group g fill the slots from start(g) / piece_rows + g on. That needs no table but the groups' ends,
/// and leaves at most one slot idle for each group. Unless `GROUPED`, group 0 has all the rows.
template <class Index, bool GROUPED>
struct GroupPieces {
  const Index* ends;  // They never decrease, and lie between 0 and `rows`.
  int groups;
  int rows;
  int piece_rows;

  WARPKILN_INLINE int start(int group) const {
    if (group == 0) return 0;
    return GROUPED && group <= groups ? static_cast<int>(ends[group - 1]) : rows;
  }
  WARPKILN_INLINE int first_slot(int group) const { return start(group) / piece_rows + group; }
  WARPKILN_INLINE int count(int group) const { return ceil_div(i64{start(group + 1) - start(group)}, piece_rows); }

  /// The whole warp must call it: each round of the search tries 32 groups.
  WARPKILN_INLINE GroupPiece at(int slot) const {
    int group = 0;
    for (int span = GROUPED ? groups + 1 : 1; span > 1;) {
      const int step = ceil_div(span, 32);
      const bool reached = lane_id() * step < span && first_slot(group + lane_id() * step) <= slot;
      const int skipped = (__popc(__ballot_sync(~0U, reached)) - 1) * step;
      group += skipped;
      span = min(step, span - skipped);
    }
    const int first_row = min(start(group) + i64{slot - first_slot(group)} * piece_rows, i64{rows});
    return {group, first_row, min(start(group + 1) - first_row, piece_rows)};
  }
};

}  // namespace warpkiln
