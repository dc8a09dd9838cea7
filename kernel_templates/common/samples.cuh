// Which row of a tensor that samples share goes with each row of the samples.
#pragma once

#include "device/band/band.cuh"

namespace warpkiln {

/// The samples' rows are [batch, count, length], and the shared ones [batch, length].
struct Samples {
  u32 count;
  u32 length;

  WARPKILN_INLINE u32 shared_row(u32 row) const { return row / (count * length) * length + row % length; }

  WARPKILN_INLINE LaneRowNumbers shared_rows(LaneRowNumbers rows) const {
    return {{rows.of[0] < 0 ? -1 : int(shared_row(rows.of[0])), rows.of[1] < 0 ? -1 : int(shared_row(rows.of[1]))}};
  }

  WARPKILN_INLINE u32 row_of(u32 shared_row, u32 sample) const {
    return (shared_row / length * count + sample) * length + shared_row % length;
  }
};

}  // namespace warpkiln
