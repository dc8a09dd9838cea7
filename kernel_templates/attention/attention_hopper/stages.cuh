// What the feeder and the readers share. An item is some tiles of 64 queries in some rows of one head. Its first stage
// holds the queries, and each later one a tile of keys. Past the last key that any of its rows keeps, all logits are
// the same, so those stages hold only values.
#pragma once

#include "attention/shape.cuh"
#include "device/fed_ring.cuh"

using Stages = FedRing<STAGES, STAGE_BYTES, WARPGROUPS>;
using Tokens = Shape::Streamed;
using BiasTile = SnugTile<BIAS_T, kWarpgroupRows, TILE>;

inline constexpr bool kMasked = Shape::kMasking == Masking::replace;
inline constexpr int kTermBytes = 2 * (TILE + kMaskPitch);

/// Tells the readers about an item. It is written before the item's first stage is full.
struct alignas(16) Ticket {
  enum Kind { wide, narrow, pause, stop };

  T* o;  // These four are from its first query and row on.
  float2* statistics;
  int rows;
  int queries;
  Kind kind;
  int logit_keys;  // The others are all masked.
  u32 number;
  u32 makers;  // A bit for each warpgroup that stores its results.
  int needs_shift;
};

/// What lies behind the ring.
struct Board {
  /// One for each stage, one for an item that is being finished, and one for an item that waits for a stage.
  static constexpr u32 kTickets = STAGES + 2;
  static constexpr u32 kNoItem = ~0U;

  Ticket tickets[kTickets];
  /// For each warpgroup, the item whose weights left their range.
  alignas(16) u32 failed[WARPGROUPS];
  /// Without a mask: the terms of a whole tile, of the last, and what the matrix cores read past that.
  alignas(16) bf16 terms[3 * TILE];

  static WARPKILN_INLINE u32 address() { return shared_base() + Stages::kBytes; }
  static WARPKILN_INLINE Board& get() { return shared_at<Board>(address()); }
  static WARPKILN_INLINE u32 after(u32 slot) { return slot + 1 == kTickets ? 0 : slot + 1; }
  static WARPKILN_INLINE u32 plain_terms(bool is_last) {
    return address() + sizeof(Board) - sizeof(terms) + is_last * TILE * sizeof(bf16);
  }

  /// The block must then synchronise.
  WARPKILN_INLINE void set_up(int keys) {
    if (threadIdx.x < WARPGROUPS) failed[threadIdx.x] = kNoItem;
    if (!kMasked && threadIdx.x < 3 * TILE)
      terms[threadIdx.x] = threadIdx.x > TILE + ((keys - 1) & (TILE - 1)) ? kMaskTerm : 0.0F;
  }
};

inline constexpr int kOnesOffset = STAGES * STAGE_BYTES + 2048;
inline constexpr int kOnesBytes = 16 * Tokens::kRowBytes;
static_assert(Stages::kBytes + sizeof(Board) <= kOnesOffset);
static_assert(Stages::kThreads == THREADS && kOnesOffset + kOnesBytes == SHARED_BYTES,
              "the manifest disagrees with the core");

/// Each warpgroup takes one of the tiles in all the rows; or, where there is one tile, one of the rows.
template <int TILES, int ALL_ROWS>
struct Layout {
  static constexpr int kTiles = TILES;
  static constexpr int kRows = ALL_ROWS;
  static constexpr int kOwnRows = ALL_ROWS * TILES / WARPGROUPS;
  static constexpr int kQueryBytes = TILES * ALL_ROWS * Tokens::kBytes;
  static constexpr int kKeyBytes = TILES * BiasTile::kBytes + ALL_ROWS * (2 * Tokens::kBytes + kMasked * kTermBytes);
  static_assert(kQueryBytes <= STAGE_BYTES && kKeyBytes <= STAGE_BYTES);

  u32 stage;

  static WARPKILN_INLINE int tile_of(int warpgroup) { return TILES > 1 ? warpgroup : 0; }
  static WARPKILN_INLINE int first_row_of(int warpgroup) { return TILES > 1 ? 0 : warpgroup; }

  WARPKILN_INLINE Tokens queries(int tile, int row) const { return Tokens{stage}[tile * ALL_ROWS + row]; }
  WARPKILN_INLINE BiasTile bias(int tile) const { return BiasTile{stage}[tile]; }
  WARPKILN_INLINE Tokens keys(int row) const { return Tokens{bias(TILES).address}[2 * row]; }
  WARPKILN_INLINE Tokens values(int row) const { return keys(row)[1]; }
  WARPKILN_INLINE u32 terms(int row) const { return keys(ALL_ROWS).address + row * kTermBytes; }
};
using Wide = Layout<WARPGROUPS, ROWS>;
using Narrow = Layout<1, WARPGROUPS>;
