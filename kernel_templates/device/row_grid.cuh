// Numbers the rows of a [batch, outer, inner] grid of tokens, whose last two axes may be padded.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

struct GridStrides {
  i64 batch;
  i64 outer;
  i64 inner;
};

struct GridPlace {
  u32 batch;
  u32 outer;
  u32 inner;
  bool exists;  // It is neither padding nor past the end.

  WARPKILN_INLINE i64 offset(GridStrides strides) const {
    return batch * strides.batch + outer * strides.outer + inner * strides.inner;
  }
};

struct RowGrid {
  u32 rows;  // With the padding.
  u32 outer;
  u32 inner;
  u32 padded_outer;
  u32 padded_inner;

  WARPKILN_INLINE GridPlace at(u32 row) const {
    const u32 line = row / padded_inner;
    GridPlace place{line / padded_outer, line % padded_outer, row % padded_inner};
    place.exists = row < rows && place.outer < outer && place.inner < inner;
    return place;
  }

  /// The row's number without the padding; negative if it does not exist.
  WARPKILN_INLINE int unpadded(GridPlace place) const {
    return place.exists ? int((place.batch * outer + place.outer) * inner + place.inner) : -1;
  }
};

}  // namespace warpkiln
