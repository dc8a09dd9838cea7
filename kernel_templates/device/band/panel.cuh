// For kernels whose time goes on reading and writing activations: a persistent block keeps a panel of packed weights in
// shared memory, and each of its warpgroups takes 64 rows at a time, alone. Neighbouring blocks take the other panels
// of the same rows, and find those rows in L2. The grid is a multiple of the number of panels.
#pragma once

#include "device/band/band.cuh"
#include "device/band/multiplier.cuh"
#include "device/ptx/barrier.cuh"
#include "device/row_grid.cuh"

namespace warpkiln {

/// Which of `TOTAL` packed columns, and which rows, fall to this warp.
template <int TOTAL, int PANEL, int COLUMNS, int WARPGROUPS>
struct PanelWalk {
  static constexpr int kPanels = ceil_div(TOTAL, PANEL);
  static constexpr int kThreads = WARPGROUPS * kWarpgroupThreads;

  const int warpgroup = warp_id() / 4;
  const int warp_row = warp_id() % 4 * 16;
  const int first_column = blockIdx.x % kPanels * PANEL;
  const int tiles = ceil_div(min(PANEL, TOTAL - first_column), COLUMNS);
  const u32 first_row = (warpgroup * (gridDim.x / kPanels) + blockIdx.x / kPanels) * kWarpgroupRows;
  const u32 row_step = gridDim.x / kPanels * WARPGROUPS * kWarpgroupRows;

  WARPKILN_INLINE void sync_warpgroup() const { sync_group<kWarpgroupThreads>(1 + warpgroup); }

  WARPKILN_INLINE GridPlace place(const RowGrid& grid, u32 row, int half) const {
    return grid.at(row + warp_row + lane_id() / 4 + 8 * half);
  }
  WARPKILN_INLINE LaneRowNumbers unpadded(const RowGrid& grid, u32 row) const {
    return {{grid.unpadded(place(grid, row, 0)), grid.unpadded(place(grid, row, 1))}};
  }

  /// Finds this lane's rows of a strided tensor, and brings them into L2.
  template <int WIDTH, class T>
  WARPKILN_INLINE LaneRowAddresses<T> prefetch_strided(const T* tensor, GridStrides strides, const RowGrid& grid,
                                                       u32 row) const {
    LaneRowAddresses<T> rows;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const GridPlace own = place(grid, row, half);
      rows.of[half] = own.exists ? tensor + own.offset(strides) : nullptr;
      if (own.exists) prefetch_row<WIDTH>(rows.of[half]);
    }
    return rows;
  }

  /// Starts copying the panel, a tile for each `COLUMNS` rows of the packed weights.
  template <class WeightTile, class T>
  WARPKILN_INLINE void load_weights(WeightTile panel, const T* packed) const {
    const Matrices<const T> weights{packed, WeightTile::kColumns};
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      const auto from = weights.window(0, first_column + tile * COLUMNS, 0, TOTAL, WeightTile::kColumns);
      load_tile_async<kThreads>(panel[tile], from, threadIdx.x);
    }
  }

  WARPKILN_INLINE void load_biases(u32 address, const float* packed) const {
    for (int column = threadIdx.x; column < PANEL; column += kThreads) {
      shared_at<float>(address + 4 * column) = packed[min(first_column + column, TOTAL - 1)];
    }
  }

  template <bool WGMMA>
  WARPKILN_INLINE void wait_for_panel() const {
    commit_async_copies();
    wait_async_copies<0>();
    if constexpr (WGMMA) fence_async_proxy();
    __syncthreads();
  }

  WARPKILN_INLINE void add_biases(Sums<COLUMNS>& sums, u32 address, int tile) const {
#pragma unroll
    for (int index = 0; index < COLUMNS / 2; index += 2) {
      const auto bias = shared_at<float2>(address + 4 * (tile * COLUMNS + index / 4 * 8 + lane_id() % 4 * 2));
      sums[index] += bias.x;
      sums[index + 1] += bias.y;
    }
  }
};

/// For weights packed as a group of gates, then a group of values, and so on: where the gate of a result is.
template <class T>
WARPKILN_INLINE int gate_index(int result) {
  return result + result / (kGroupColumns<T> / 2) * (kGroupColumns<T> / 2);
}
template <class T>
WARPKILN_INLINE int value_index(int result) {
  return gate_index<T>(result) + kGroupColumns<T> / 2;
}

}  // namespace warpkiln
