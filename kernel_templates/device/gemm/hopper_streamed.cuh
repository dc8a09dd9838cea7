// The Hopper main loop for any depth and batch.
//
// A persistent block makes output tiles. One thread of an extra warpgroup feeds chunks of A and B into a ring of stages
// by TMA, and runs on into the next tile while the others finish this one. Those take 64 rows each by COLUMNS: of one
// tile, sharing B; or with TURNS each of its own, so that one's epilogue overlaps the other's products. The blocks of
// a CLUSTER take tiles one below another, and share the loading of B.
//
// For `tf32` the tensor maps must round. The loop follows the earlier kernels itself, once it has set up.
#pragma once

#include "device/gemm/chunk_products.cuh"
#include "device/gemm/epilogue_operands.cuh"
#include "device/gemm/stage_ring.cuh"
#include "device/launch_order.cuh"

namespace warpkiln {

template <class G, int COLUMNS, int WARPGROUPS, int STAGES, int CLUSTER = 1, bool TURNS = false>
class StreamedGemm {
  static_assert(WARPGROUPS <= 3 && (!TURNS || WARPGROUPS == 2));
  static constexpr int kReaders = TURNS ? 1 : WARPGROUPS;
  using Group = Warpgroup<G, COLUMNS>;
  using Products = typename Group::Products;
  using Operands = EpilogueOperands<G, COLUMNS>;
  static constexpr int kRows = kReaders * Group::kPitch;
  static constexpr int kRingBytes = STAGES * kGemmStageBytes<G, COLUMNS, kReaders>;

  static __device__ constexpr int clamped(int value, int least, int most) {
    return value < least ? least : value > most ? most : value;
  }

  // Plain aligned rows leave in slabs of 128 bytes, through as many buffers as the ring leaves room for. Any other
  // tile is staged whole, unless the problem says otherwise.
  static constexpr bool kInSlabs = G::kAlignedOutput && !G::kTransposedOutput;
  static constexpr int kSlabColumns = kInSlabs                ? 128 / sizeof(typename G::Output)
                                      : G::kStagedColumns > 0 ? G::kStagedColumns
                                                              : COLUMNS;
  static constexpr int kSlabs = COLUMNS / kSlabColumns;
  using Slab = TileOut<G, kWarpgroupRows, kSlabColumns>;
  static constexpr int kRoom = (227 * 1024 - 128 - kRingBytes) / (WARPGROUPS * Slab::kBytes);
  static constexpr int kBuffers = kInSlabs ? clamped(kRoom, 2, G::kOutputs* kSlabs + 1) : G::kOutputs;
  static constexpr int kStagingBytes = WARPGROUPS * kBuffers * Slab::kBytes;
  static_assert(kInSlabs || G::kOperands == 0);

  using Stage = RingStage<G, COLUMNS, kReaders, STAGES, CLUSTER, kStagingBytes>;
  static constexpr int kProducerRegisters = Stage::kTurnsB ? 56 : 32;
  static constexpr int kRegisters = (WARPGROUPS == 3 ? 160 : 232) - (Stage::kTurnsB ? 8 : 0);

  /// The slabs of the epilogue's operands that spare registers can take during the products, 16 for each.
  static constexpr int kSlabsAhead =
      G::kOperands == 0 || G::kPrecision == Precision::tf32x3
          ? 0
          : clamped((kRegisters - 40 - G::kProducts * COLUMNS / 2) / (16 * clamped(G::kOperands, 1, 8)), 0, kSlabs);

  struct Place {
    int batch;
    int row;
    int column;
    bool is_last;
  };

 public:
  static constexpr int kThreads = (WARPGROUPS + 1) * kWarpgroupThreads;
  static constexpr int kSharedBytes = kRingBytes + kStagingBytes + 128;

  template <class Prologue, class Epilogue>
  static WARPKILN_INLINE void run(GemmSize size, const HopperOperands<G>& operands, const Prologue& prologue,
                                  const Epilogue& epilogue, u32 independent = 0) {
    const Group group;
    const Stage first{};
    if (threadIdx.x == kThreads - 1) prefetch_maps(operands);
    if constexpr (G::kPrefetchesB) {
      if (warp_id() == 1) prefetch_b(size, operands);
    }
    first.set_up();
    if constexpr (G::kEarlyB) {
      if (warp_id() == 4 * WARPGROUPS && elect_one_lane()) {
        const Place place = place_of(size, blockIdx.x / CLUSTER);
        first.fill_early(operands, early_chunks(size), place.batch, place.column);
      }
    }
    const InTurn in_turn(independent);
    if (group.index == WARPGROUPS) {
      if constexpr (WARPGROUPS > 1) lower_register_limit<kProducerRegisters>();
      if (group.warp_row == 0 && elect_one_lane()) produce(first, size, operands);
      if constexpr (Stage::kTurnsB) {
        if (group.warp_row > 0) turn(first, size, group.warp_row / 16 - 1);
      }
    } else {
      if constexpr (WARPGROUPS > 1) raise_register_limit<kRegisters>();
      consume(group, first, size, operands, prologue, epilogue);
    }
  }

 private:
  static WARPKILN_INLINE void prefetch_maps(const HopperOperands<G>& operands) {
    if constexpr (G::kAlignedOutput) {
      for (const TensorMap* map : operands.a) prefetch_map(*map);
      for (const TensorMap* map : operands.b) prefetch_map(*map);
      for (const TensorMap* map : operands.out_maps) prefetch_map(*map);
    }
  }

  /// The blocks share out the boxes of B, and ask L2 for them while the launch before is still running.
  static WARPKILN_INLINE void prefetch_b(GemmSize size, const HopperOperands<G>& operands) {
    constexpr int kBoxColumns = G::kTransposedB ? G::kChunkDepth : COLUMNS / CLUSTER;
    constexpr int kBoxDepth = G::kTransposedB ? G::kChunkDepth / CLUSTER : G::kChunkDepth;
    if (!elect_one_lane()) return;
    const u32 across = ceil_div(size.columns, kBoxColumns);
#pragma unroll 1
    for (u32 box = blockIdx.x; box < across * ceil_div(size.depth, kBoxDepth); box += gridDim.x) {
      const int column = box % across * kBoxColumns;
      const int k = box / across * kBoxDepth;
      for (const TensorMap* map : operands.b) {
        tma_prefetch(*map, 0, G::kTransposedB ? k : column, G::kTransposedB ? column : k);
      }
    }
  }

  static WARPKILN_INLINE u32 tiles_across(GemmSize size) { return ceil_div(size.columns, COLUMNS); }
  static WARPKILN_INLINE u32 tiles_down(GemmSize size) { return ceil_div(size.rows, CLUSTER * kRows); }
  static WARPKILN_INLINE u32 tile_count(GemmSize size) { return tiles_across(size) * tiles_down(size) * size.batch; }

  /// Columns come first, so that blocks running together share rows of A in L2. A block whose tile lies past the last
  /// row still does its part for the cluster.
  static WARPKILN_INLINE Place place_of(GemmSize size, u32 tile) {
    const u32 across = tiles_across(size);
    const u32 down = tiles_down(size);
    const u32 band = G::kRowsFirst ? tile % down : tile / across;
    const int row = ((size.batch == 1 ? band : band % down) * CLUSTER + blockIdx.x % CLUSTER) * kRows;
    return {size.batch == 1 ? 0 : int(band / down), row, int((G::kRowsFirst ? tile / down : tile % across) * COLUMNS),
            tile + gridDim.x / CLUSTER >= tile_count(size)};
  }

  template <class Visit>
  static WARPKILN_INLINE void for_each_tile(GemmSize size, Visit visit) {
    const u32 tiles = tile_count(size);
    for (u32 tile = blockIdx.x / CLUSTER; tile < tiles; tile += gridDim.x / CLUSTER) visit(place_of(size, tile));
  }

  static WARPKILN_INLINE int early_chunks(GemmSize size) {
    return G::kEarlyB ? min(STAGES, ceil_div(size.depth, G::kChunkDepth)) : 0;
  }

  static WARPKILN_INLINE void produce(Stage stage, GemmSize size, const HopperOperands<G>& operands) {
    int early = early_chunks(size);
    for_each_tile(size, [&](Place place) {
      const DepthRange<G> range(size, place.batch);
#pragma unroll 1
      for (int k = range.begin; k < range.end; k += G::kChunkDepth, stage.advance()) {
        stage.fill(operands, range.batch, place.row, place.column, k, G::kEarlyB && early-- > 0);
      }
    });
    stage.drain();
  }

  static WARPKILN_INLINE void turn(Stage stage, GemmSize size, u32 warp) {
    for_each_tile(size, [&](Place place) {
      const DepthRange<G> range(size, place.batch);
#pragma unroll 1
      for (int k = range.begin; k < range.end; k += G::kChunkDepth, stage.advance()) stage.turn_b(warp);
    });
  }

  template <class Prologue, class Epilogue>
  static WARPKILN_INLINE void consume(const Group& group, Stage stage, GemmSize size, const HopperOperands<G>& operands,
                                      const Prologue& prologue, const Epilogue& epilogue) {
    using Chunk = ChunkProducts<G, COLUMNS, Prologue>;
    constexpr int kFirstTurnBarrier = 1 + WARPGROUPS;
    const int reader = TURNS ? 0 : group.index;
    const Slab staging = Slab{shared_base() + kRingBytes}[group.index * kBuffers];
    int buffer = 0;
    u32 visited = 0;
    for_each_tile(size, [&](Place place) {
      const DepthRange<G> range(size, place.batch);
      const int chunks = max(0, ceil_div(range.end - range.begin, G::kChunkDepth));
      if (TURNS && visited++ % 2 != group.index) return stage.skip(chunks);
      place.row += reader * Group::kPitch;
      const LaneRows<Prologue> prologue_rows(prologue, place.batch, place.row + group.warp_row, size.rows);
      const LaneRows<Epilogue> lane(epilogue, place.batch, place.row + group.warp_row, size.rows);
      if constexpr (G::kPrefetchesColumns) {
        if (32 * lane_id() < COLUMNS) epilogue.prefetch_column(min(place.column + 32 * lane_id(), size.columns - 1));
      }
      Operands fetched(place.column, size.columns);
      Products sums = {};
#pragma unroll
      for (auto& product : sums) pin_registers(product);
      if (TURNS && visited > 1) sync_group<2 * kWarpgroupThreads>(kFirstTurnBarrier + group.index);

      int chunk = 0;
      Stage held = stage;
      const auto multiply_until = [&](int end) {
#pragma unroll 1
        for (; chunk < end; ++chunk, stage.advance()) {
          stage.wait_until_full();
          if constexpr (Chunk::kInPlace) {
            Chunk::start_in_place(sums, Stage::local(stage.a(reader)), Stage::local(stage.b()));
            wgmma_wait<1>();
            held.release(chunk > 0);
            held = stage;
          } else {
            const int k = range.begin + chunk * G::kChunkDepth;
            Chunk::through_registers(
                sums, stage.a(reader), Stage::local(stage.b()), group.warp_row, [&](Fragment& a, int step) {
                  prepare_fragment<G>(a, prologue, prologue_rows, k + step * G::kStepDepth, size.depth);
                });
            stage.release();
          }
        }
      };
      // The epilogue's loads are spread over the depth: all at once, they would hold up the products.
      constexpr int kBursts = G::kOperands == 0 ? 0 : 1 + kSlabsAhead * G::kOperands;
#pragma unroll
      for (int burst = 0; burst < kBursts; ++burst) {
        multiply_until(chunks * (burst + 1) / (kBursts + 1));
        if (burst == 0) {
          fetched.prefetch(epilogue, lane);
        } else {
          const int operands_each = clamped(G::kOperands, 1, 8);
          fetched.template fetch<kSlabColumns>(epilogue, lane, (burst - 1) % operands_each,
                                               (burst - 1) / operands_each * kSlabColumns);
        }
      }
      multiply_until(chunks);
      if (TURNS && !place.is_last) signal_group<2 * kWarpgroupThreads>(kFirstTurnBarrier + 1 - group.index);
      if constexpr (Chunk::kInPlace) {
        wgmma_wait();
#pragma unroll
        for (auto& product : sums) pin_registers(product);
        held.release(chunks > 0);
      }

      if constexpr (kInSlabs) {
        finish_in_slabs(group, sums, fetched, epilogue, lane, place, size, operands, staging, buffer);
      } else {
        apply_epilogue<G>(sums, epilogue, lane, place.column, size.columns);
        using Part = Warpgroup<G, kSlabColumns>;
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          Part().store(reinterpret_cast<const typename Part::Products*>(sums)[slab], staging, operands, size,
                       place.batch, place.row, place.column + slab * kSlabColumns);
        }
      }
    });
    group.finish_stores();
  }

  /// `buffer` is always free: the leader sees to that before the barrier of the slab before.
  template <class Epilogue>
  static WARPKILN_INLINE void finish_in_slabs(const Group& group, const Products& sums, Operands& fetched,
                                              const Epilogue& epilogue, const LaneRows<Epilogue>& lane, Place place,
                                              GemmSize size, const HopperOperands<G>& operands, Slab staging,
                                              int& buffer) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const auto fetch = [&](int which) {
#pragma unroll
        for (int operand = 0; operand < G::kOperands && which < kSlabs; ++operand) {
          fetched.template fetch<kSlabColumns>(epilogue, lane, operand, which * kSlabColumns);
        }
      };
      if (kSlabsAhead == 0) fetch(slab);
      const int column = place.column + slab * kSlabColumns;
      Sums<kSlabColumns> values[kEpilogueValues<G>];
      fetched.join(values, sums, slab * kSlabColumns);
      apply_epilogue<G>(values, epilogue, lane, column, size.columns);
#pragma unroll
      for (int output = 0; output < G::kOutputs; ++output) {
        stage_output<false>(staging[buffer], values[output], group.warp_row, 0);
        fence_async_proxy();
        if (group.leads()) wait_tma_stores<kBuffers - 2>();
        group.sync();
        if (group.leads()) {
          const OutputPlace<G> to(place.batch, output);
          tma_store(*operands.out_maps[to.tensor], to.matrix, place.row, column, staging[buffer].address);
          commit_tma_stores();
        }
        buffer = buffer + 1 == kBuffers ? 0 : buffer + 1;
      }
      if (kSlabsAhead > 0) fetch(slab + kSlabsAhead);
    }
  }
};

}  // namespace warpkiln
