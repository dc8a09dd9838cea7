// The neighbour that each edge of a batch of graphs names.
#pragma once

#include "device/row_grid.cuh"

namespace warpkiln {

/// [batch, residue, edge]
template <class Index>
struct EdgeIndex {
  const Index* data;
  GridStrides strides;
  u32 length;
  u32 neighbours;

  WARPKILN_INLINE GridPlace place_of(u32 edge) const {
    const u32 residue = edge / neighbours;
    return {residue / length, residue % length, edge % neighbours};
  }

  /// Counted over the whole batch; negative if it is out of range.
  WARPKILN_INLINE int neighbour_at(GridPlace place) const {
    const u64 named = data[place.offset(strides)];
    return named < length ? int(place.batch * length + named) : -1;
  }
};

}  // namespace warpkiln

#define WARPKILN_INDEX_PARAMETERS                                                                           \
  const INDEX_T *index, i64 index_batch_stride, i64 index_outer_stride, i64 index_inner_stride, u32 length, \
      u32 neighbours

#define WARPKILN_INDEX \
  EdgeIndex<INDEX_T> { index, {index_batch_stride, index_outer_stride, index_inner_stride}, length, neighbours }
