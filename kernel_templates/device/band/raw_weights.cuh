// Fills a panel of tiles from 16-bit weights where the caller has them, so that no launch need pack them first.
#pragma once

#include "device/band/lane_order.cuh"
#include "device/tile.cuh"

namespace warpkiln {

/// Brings a contiguous matrix into L2, the blocks sharing the work.
template <int THREADS, class T>
WARPKILN_INLINE void prefetch_matrix(const T* matrix, int elements) {
  constexpr int kLine = 128 / sizeof(T);
#pragma unroll 1
  for (int at = (threadIdx.x * gridDim.x + blockIdx.x) * kLine; at < elements; at += THREADS * gridDim.x * kLine) {
    prefetch_to_l2(matrix + at);
  }
}

/// `row_at` gives the `WIDTH` weights that make a packed column, or null for padding. A warp takes 8 of those at a
/// time, which frees its stores of bank conflicts.
template <int WIDTH, bool DEPTH_IN_LANE_ORDER, int PANEL, int THREADS, class WeightTile, class RowAt>
WARPKILN_INLINE void load_raw_weights(WeightTile panel, RowAt row_at) {
  constexpr int kTileRows = WeightTile::kRows;
  using T = typename WeightTile::Element;
  constexpr int kGroups = WeightTile::kColumns / kGroupColumns<T>;
  constexpr int kPassRows = THREADS / 4;
  constexpr int kPasses = ceil_div(PANEL, kPassRows);
  constexpr int kFitting = ceil_div(16, kGroups);
  constexpr int kInFlight = kPasses < kFitting ? kPasses : kFitting;
#pragma unroll 1
  for (int first = threadIdx.x / 4; first < PANEL; first += kInFlight * kPassRows) {
    Piece<T> pieces[kInFlight][kGroups];
#pragma unroll
    for (int pass = 0; pass < kInFlight; ++pass) {
      const int row = first + pass * kPassRows;
      const T* source = row < PANEL ? row_at(row) : nullptr;
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const int column = piece_column<T>(group);
        pieces[pass][group] = Piece<T>::load_if(source != nullptr && column < WIDTH, source + column);
      }
    }
#pragma unroll
    for (int each = 0; each < kInFlight * kGroups; ++each) {
      const u32 row = first + each / kGroups * kPassRows;
      const int group = each % kGroups;
      const WeightTile tile = panel[row / kTileRows];
      const Piece<T> piece = pieces[each / kGroups][group];
      if (row >= PANEL) continue;
      if constexpr (!DEPTH_IN_LANE_ORDER) shared_at<Piece<T>>(tile.at(row % kTileRows, piece_column<T>(group))) = piece;
#pragma unroll
      for (int word = 0; word < 4 && DEPTH_IN_LANE_ORDER; ++word) {
        const int k = group * kGroupColumns<T> + (4 * word + lane_id() % 4) * Piece<T>::kPerWord;
        shared_at<u32>(tile.at(row % kTileRows, k)) = piece.words[word];
      }
    }
  }
}

}  // namespace warpkiln
