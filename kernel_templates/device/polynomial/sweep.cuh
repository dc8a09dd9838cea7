// Takes one part of a polynomial through one piece of the batch, in runs of rows that share a value of the run index.
//
// A part is generated, and has these members:
//   open_run, close_run  load what lasts for a run and clear its sums; write those
//   add_row, blank_row   a row's work; zeros for a row that has an index out of range
//   prefetch_row         asks L2 for a later row
//   spoil_run            turns the run's sums into NaN
#pragma once

#include "device/polynomial/team.cuh"

namespace warpkiln::polynomial {

struct Index {
  const INDEX_T* data;
  i64 bound;

  WARPKILN_INLINE INDEX_T operator[](i64 place) const { return __ldg(data + place); }
  WARPKILN_INLINE bool allows(INDEX_T value) const { return static_cast<u64>(value) < static_cast<u64>(bound); }
};

struct Row {
  i64 number;
  INDEX_T picks[INDICES + 1];  // The last is zero, and serves if there is no run index.

  static constexpr int kRun = RUN_INDEX < 0 ? INDICES : RUN_INDEX;
};

/// Places [begin, end) of the batch. If GROUPED, they all belong to the run `group`, or with -1 to none.
struct Piece {
  i64 begin;
  i64 end;
  int group;
};

struct Call {
  Operand operands[16];
  Index indices[6];
  Index order;  // If PERMUTED: the row at each place. Its bound is the number of rows.
  Piece piece;

  WARPKILN_INLINE i64 row_at(i64 place) const { return PERMUTED ? order[place] : place; }
  WARPKILN_INLINE bool exists(i64 number) const { return !PERMUTED || order.allows(number); }

  WARPKILN_INLINE Row fetch(i64 place) const {
    Row row{row_at(place), {}};
#pragma unroll
    for (int index = 0; index < INDICES; ++index)
      row.picks[index] = exists(row.number) ? indices[index][row.number] : -1;
    return row;
  }

  WARPKILN_INLINE bool is_in_range(const Row& row) const {
    bool all = true;
#pragma unroll
    for (int index = 0; index < INDICES; ++index) all &= indices[index].allows(row.picks[index]);
    return all;
  }
};

template <class Part>
WARPKILN_INLINE void sweep(const Call& call, Team team, int channel_group) {
  team.first_channel = channel_group * LANES;
  team.channel = team.first_channel + team.lane();
  if constexpr (Part::kExtent % LANES != 0) team.channel = min(team.channel, Part::kExtent - 1);
  const i64 end = call.piece.end;
  i64 place = call.piece.begin;

  Part part;
  const auto prefetch = [&](int ahead) {
    if (place + ahead >= end) return;
    const i64 number = call.row_at(place + ahead);
    if (call.exists(number)) part.prefetch_row(call, team, {number});
  };
#pragma unroll
  for (int ahead = 1; ahead < AHEAD; ++ahead) prefetch(ahead);

  Row row = place < end ? call.fetch(place) : Row{};
  do {
    Row run{};
    const INDEX_T key = run.picks[Row::kRun] = GROUPED ? call.piece.group : row.picks[Row::kRun];
    const bool is_open = RUN_INDEX < 0 || call.indices[Row::kRun].allows(key);
    if (is_open) part.open_run(call, team, run);
    bool order_broken = false;
#pragma unroll 1
    for (; place < end && (GROUPED || row.picks[Row::kRun] == key); ++place) {
      const Row next = call.fetch(min(place + 1, end - 1));
      if constexpr (AHEAD > 0) prefetch(AHEAD);
      order_broken |= GROUPED && row.picks[Row::kRun] != key;
      if (is_open && call.is_in_range(row)) {
        part.add_row(call, team, row);
      } else if (call.exists(row.number)) {
        part.blank_row(call, team, row);
      }
      row = next;
    }
    // An index that was promised to be sorted and is not must not pass for a result.
    if (order_broken) part.spoil_run(call, team, run);
    if (is_open) part.close_run(call, team, run);
  } while (!GROUPED && RUN_INDEX >= 0 && place < end);
}

}  // namespace warpkiln::polynomial
