// A block's items, and the stages through which they pass.
//
// An item is 64 WARPGROUPS tokens of one head in ROWS rows. It has one stage for each row's own tokens, and then one
// for each tile of the other side.
#pragma once

#include "attention/attention_backward_hopper/folded_statistics.cuh"
#include "device/attention/gradient_rows.cuh"
#include "device/fed_ring.cuh"

using Stages = FedRing<STAGES, STAGE_BYTES, WARPGROUPS>;
using Gradients = AttentionGradients<Shape>;
using Streamed = Shape::Streamed;
using OwnTile = SnugTile<T, Shape::kOwn, PADDED_D>;
using BiasTile = Either<OWNS_KEYS, Tile<BIAS_T, TILE, Shape::kOwn>, SnugTile<BIAS_T, Shape::kOwn, TILE>>;
inline constexpr int kSteps = sizeof(Shape::Tokens) / sizeof(Fragment);
static_assert(Stages::kThreads == THREADS && OwnTile::kBytes == OWN_BYTES && Stages::kBytes + 32 <= PARKED_OFFSET,
              "the manifest disagrees with the core");

struct Stage {
  static constexpr int kStatisticsBytes = OWNS_KEYS * StatisticsTile<TILE>::kBytes;
  static constexpr int kBytes = BiasTile::kBytes + ROWS * (2 * Streamed::kBytes + kStatisticsBytes);
  static_assert(kBytes <= STAGE_BYTES);

  u32 address;

  WARPKILN_INLINE BiasTile bias() const { return {address}; }
  WARPKILN_INLINE Streamed first(int row) const { return Streamed{address + BiasTile::kBytes}[2 * row]; }
  WARPKILN_INLINE Streamed second(int row) const { return first(row)[1]; }
  WARPKILN_INLINE u32 statistics(int row) const { return first(ROWS).address + row * kStatisticsBytes; }
};

/// This block's items. With sums of its own for the bias, it keeps one head and its keys, and takes one slice of the
/// groups of rows.
struct Items {
  const AttentionSize& size;
  int slices;

  WARPKILN_INLINE int own_count() const { return OWNS_KEYS ? size.keys : size.queries; }
  WARPKILN_INLINE int streamed_count() const { return OWNS_KEYS ? size.queries : size.keys; }
  WARPKILN_INLINE int tiles() const { return ceil_div(own_count(), Shape::kOwn); }
  WARPKILN_INLINE int groups() const { return ceil_div(size.rows, ROWS); }
  WARPKILN_INLINE u32 slice() const { return blockIdx.x / (gridDim.x / slices); }

  WARPKILN_INLINE u32 begin() const { return OWNS_SUMS ? slice() : blockIdx.x; }
  WARPKILN_INLINE u32 step() const { return OWNS_SUMS ? slices : gridDim.x; }
  WARPKILN_INLINE u32 end() const { return groups() * (OWNS_SUMS ? 1 : size.batch * size.heads * tiles()); }

  WARPKILN_INLINE SweepItem operator[](u32 number) const {
    u32 rest = OWNS_SUMS ? blockIdx.x : number;
    asm volatile("" : "+r"(rest));  // So that nothing of it is held in registers through the main loop.
    const int tile = take_index(rest, tiles());
    const int head = take_index(rest, size.heads);
    const int group = OWNS_SUMS ? number : take_index(rest, groups());
    const int batch = OWNS_SUMS ? take_index(rest, size.batch) : rest;
    return {{batch, group * ROWS, head}, tile * Shape::kOwn};
  }

  /// A row past the last is a copy of the last.
  WARPKILN_INLINE HeadIndex head(SweepItem item, int row) const {
    return {item.index.batch, min(item.index.row + row, size.rows - 1), item.index.head};
  }
  WARPKILN_INLINE Own tokens(SweepItem item, int row) const {
    return {head(item, row), item.first_token + 16 * warp_id() + lane_id() / 4,
            item.index.row + row < size.rows ? own_count() : 0};
  }

  /// Which of the running sums of the bias the item adds to.
  WARPKILN_INLINE u32 sums_of(SweepItem item) const {
    return OWNS_SUMS ? blockIdx.x
                     : (item.index.batch * size.heads + item.index.head) * tiles() + item.first_token / Shape::kOwn;
  }

  /// Whether all of the item's queries have folded statistics.
  WARPKILN_INLINE bool is_folded(const FoldedStatistics& folded, SweepItem item) const {
    u32 faults = 0;
#pragma unroll 2
    for (int group = 0; group < ceil_div(size.queries, kWarpgroupRows); ++group) {
#pragma unroll
      for (int row = 0; row < ROWS; ++row) faults |= folded.faults_of(head(item, row), size)[group];
    }
    return faults == 0;
  }

  /// The first token of the tile that is met after `met` tokens. With sums of its own, every other item goes
  /// backwards, so that it starts with those that L2 saw last.
  WARPKILN_INLINE int streamed_token(bool backwards, int met) const {
    return OWNS_SUMS && backwards ? (streamed_count() - 1) / TILE * TILE - met : met;
  }
};

/// Lets the stages of an item go by, if none of its tokens are this warpgroup's. Returns whether it did.
WARPKILN_INLINE bool pass_over(Stages& ring, const Items& items, SweepItem item) {
  if (item.first_token + warp_id() / 4 * kWarpgroupRows < items.own_count()) return false;
#pragma unroll 1
  for (int left = items.streamed_count() > 0 ? ROWS + ceil_div(items.streamed_count(), TILE) : 0; left > 0; --left) {
    ring.acquire();
    ring.release();
  }
  return true;
}

/// Where the feeder tells the readers whether an item is folded. It is never as many as eight items ahead.
WARPKILN_INLINE u32& folded_note(u32 turn) { return shared_at<u32>(shared_base() + Stages::kBytes + turn % 8 * 4); }

WARPKILN_INLINE void feed(Stages& ring, const Shape::Inputs& in, const Gradients& gradients, const Items& items,
                          SweepItem item, bool backwards, bool is_folded) {
#pragma unroll 1
  for (int row = 0; row < ROWS; ++row) {
    const auto own = ring.claim((3 - OWNS_KEYS) * OwnTile::kBytes);
#pragma unroll 1
    for (int part = 0; part < Shape::kOwn / TILE; ++part) {
      const auto load = [&](int side, const Heads<const T>& heads) {
        load_tokens<Shape>(Streamed{OwnTile{own.stage}[side].address}[part], heads, items.head(item, row),
                           {item.first_token + part * TILE, 0}, {}, own.arrived);
      };
      load(0, OWNS_KEYS ? in.k : in.q);
      load(1, OWNS_KEYS ? in.v : gradients.grad_o);
      if constexpr (!OWNS_KEYS) load(2, gradients.o);
    }
  }
#pragma unroll 1
  for (int met = 0; met < items.streamed_count(); met += TILE) {
    const int token = items.streamed_token(backwards, met);
    const auto [address, arrived] = ring.claim(Stage::kBytes);
    const Stage stage{address};
    load_tokens<Shape>(stage.bias(), in.bias, {item.index.batch, 0, item.index.head},
                       {OWNS_KEYS ? token : item.first_token, OWNS_KEYS ? item.first_token : token}, {}, arrived);
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const HeadIndex head = items.head(item, row);
      load_tokens<Shape>(stage.first(row), OWNS_KEYS ? in.q : in.k, head, {token, 0}, {}, arrived);
      load_tokens<Shape>(stage.second(row), OWNS_KEYS ? gradients.grad_o : in.v, head, {token, 0}, {}, arrived);
      if constexpr (OWNS_KEYS) {
        const HeadIndex of{head.batch + is_folded * in.size.batch, head.row, head.head};
        // A map copies each query's 16 bytes by themselves, so it serves only where zeros must follow them.
        if (token + TILE <= in.size.queries) {
          tma_load_bytes(stage.statistics(row), gradients.streamed_statistics.at(of, token), Stage::kStatisticsBytes,
                         arrived);
        } else {
          load_tokens<Shape>(StatisticsTile<TILE>{stage.statistics(row)}, gradients.streamed_statistics, of, {token, 0},
                             {}, arrived);
        }
      }
    }
  }
}
