// The Hopper main loop for many rows and a small B, where the time goes on reading A and writing the output.
//
// A persistent block keeps a panel of PANEL columns of every B in shared memory; neighbouring blocks take the other
// panels of the same rows, and find those rows in L2. Each warpgroup works alone. It moves 64 whole rows of A into
// registers, asks TMA for its next rows in their place, and makes the panel's output tiles one after another. While one
// warpgroup multiplies, the others run their epilogues or wait for memory.
//
// The grid must be a multiple of the number of panels. There is no batch.
#pragma once

#include "device/gemm/warpgroup.cuh"

namespace warpkiln {

template <class G, int DEPTH, int PANEL, int COLUMNS, int WARPGROUPS>
class ResidentGemm {
  static_assert(sizeof(typename G::Element) == 2 || !G::kTransposedB);
  using Group = Warpgroup<G, COLUMNS>;
  using A = typename Group::A;
  using B = typename Group::B;
  using Out = typename Group::Out;
  static constexpr int kSteps = ceil_div(DEPTH, G::kStepDepth);
  static constexpr int kChunks = ceil_div(DEPTH, G::kChunkDepth);
  static constexpr int kTilesOfB = G::kProducts * kChunks;  // For each output tile of the panel.
  static constexpr int kTilesOfA = G::kInputs * kChunks;
  static constexpr int kPanelBytes = PANEL / COLUMNS * kTilesOfB * B::kBytes;
  static constexpr int kGroupBytes = kTilesOfA * A::kBytes + Group::kStagingBytes;
  static constexpr int kBarrierOffset = kPanelBytes + WARPGROUPS * kGroupBytes;
  static_assert(!G::kSplitDepth && G::kOperands == 0);
  static_assert(G::kPlanes == 1, "tf32x3 needs more registers than whole rows leave");

 public:
  static constexpr int kThreads = WARPGROUPS * kWarpgroupThreads;
  static constexpr int kSharedBytes = kBarrierOffset + 128;

  template <class Prologue, class Epilogue>
  static WARPKILN_INLINE void run(GemmSize size, const HopperOperands<G>& operands, const Prologue& prologue,
                                  const Epilogue& epilogue) {
    follow_earlier_kernels();
    const Group group;
    const B panel{shared_base()};
    const A rows{shared_base() + kPanelBytes + group.index * kGroupBytes};
    const Out staging{rows[kTilesOfA].address};
    const Barrier panel_arrived{shared_base() + kBarrierOffset};
    const Barrier rows_arrived = panel_arrived[1 + group.index];

    const u32 panels = ceil_div(size.columns, PANEL);
    const int first_column = blockIdx.x % panels * PANEL;
    const int tiles = ceil_div(min(PANEL, size.columns - first_column), COLUMNS);
    const int blocks_per_panel = gridDim.x / panels;
    const int row_step = blocks_per_panel * WARPGROUPS * Group::kPitch;
    const int first_row = (group.index * blocks_per_panel + blockIdx.x / panels) * Group::kPitch;

    const auto request_rows = [&](int row) {
      if (!group.leads() || row >= size.rows) return;
      rows_arrived.arrive_expecting(kTilesOfA * A::kBytes);
#pragma unroll
      for (int tile = 0; tile < kTilesOfA; ++tile) {
        load_operand<G::kTransposedA>(rows[tile], *operands.a[tile / kChunks], 0, row, tile % kChunks * G::kChunkDepth,
                                      rows_arrived);
      }
    };
    if (group.leads()) {
      rows_arrived.init(1);
      if (group.index == 0) panel_arrived.init(1);
      fence_async_proxy();
    }
    __syncthreads();
    request_rows(first_row);
    if (threadIdx.x == 0) request_panel(panel, operands, first_column, tiles, panel_arrived);
    panel_arrived.wait(0);

    int parity = 0;
    for (int row = first_row; row < size.rows; row += row_step, parity ^= 1) {
      Fragment a[G::kInputs][kSteps];
      rows_arrived.wait(parity);
#pragma unroll
      for (int input = 0; input < G::kInputs; ++input) {
        take_rows(a[input], rows[input * kChunks], prologue, group.warp_row, row, size.rows);
      }
      fence_async_proxy();  // A barrier alone would let TMA overtake reads that are still queued.
      group.sync();
      request_rows(row + row_step);
      const LaneRows<Epilogue> lane(epilogue, 0, row + group.warp_row, size.rows);

#pragma unroll 1
      for (int tile = 0; tile < tiles; ++tile) {
        typename Group::Products sums;
        multiply(sums, a, panel[tile * kTilesOfB]);
        apply_epilogue<G>(sums, epilogue, lane, first_column + tile * COLUMNS, size.columns);
        group.store(sums, staging, operands, size, 0, row, first_column + tile * COLUMNS);
      }
    }
    group.finish_stores();
  }

 private:
  static WARPKILN_INLINE void request_panel(B panel, const HopperOperands<G>& operands, int first_column, int tiles,
                                            Barrier arrived) {
    arrived.arrive_expecting(tiles * kTilesOfB * B::kBytes);
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
#pragma unroll
      for (int part = 0; part < kTilesOfB; ++part) {
        load_operand<G::kTransposedB>(panel[tile * kTilesOfB + part], *operands.b[part / kChunks], 0,
                                      first_column + tile * COLUMNS, part % kChunks * G::kChunkDepth, arrived);
      }
    }
  }

  template <class Prologue>
  static WARPKILN_INLINE void take_rows(Fragment (&a)[kSteps], A chunks, const Prologue& prologue, int warp_row,
                                        int row, int row_count) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      load_fragment<G::kTransposedA>(a[step], chunks[step / G::kChunkSteps], warp_row, step % G::kChunkSteps);
    }
    LaneRows<Prologue> lane;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      lane.rows[half] = prologue.row(0, lane.index(row + warp_row, half, row_count),
                                     RowElements<typename G::Element, DEPTH, kSteps>{a, half});
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) prepare_fragment<G>(a[step], prologue, lane, step * G::kStepDepth, DEPTH);
  }

  static WARPKILN_INLINE void multiply(typename Group::Products& sums, const Fragment (&a)[G::kInputs][kSteps], B b) {
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int product = 0; product < G::kProducts; ++product) {
        Group::multiply(sums[product], a[product % G::kInputs][step], b[product * kChunks + step / G::kChunkSteps],
                        step % G::kChunkSteps, step > 0);
      }
    }
    Group::finish_products(sums);
  }
};

}  // namespace warpkiln
