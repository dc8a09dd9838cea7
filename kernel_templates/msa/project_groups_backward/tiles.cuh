// What a block keeps in shared memory, and which pieces of it fall to a thread.
#pragma once

#include "device/band/multiplier.cuh"
#include "device/piece.cuh"

using namespace warpkiln;
using Product = Multiplier<T, Precision::native, WGMMA, true>;
using Square = Tile<T, 64, 64>;

constexpr int kOwnTiles = ceil_div(TILES, WARPGROUPS);
constexpr int kPassRows = THREADS / 8;
constexpr int kPasses = 64 / kPassRows;

WARPKILN_INLINE Square tile_at(int number) { return Square{shared_base()}[number]; }
WARPKILN_INLINE Square weights_of(int tile) { return tile_at(tile); }
WARPKILN_INLINE Square out_weights_of(int tile) { return tile_at(TILES + tile); }
WARPKILN_INLINE Square grad_o_of(int tile) { return tile_at(2 * TILES + tile); }
/// u, and then its gradient.
WARPKILN_INLINE Square normed_tile() { return tile_at(FIXED_TILES - 1); }
WARPKILN_INLINE Square from_row(Square tile, int row) { return {tile.address + row * Square::kRowBytes}; }
WARPKILN_INLINE Piece<T>& piece_at(Square tile, u32 row) {
  return shared_at<Piece<T>>(tile.at(row, threadIdx.x % 8 * 8));
}
/// 64 floats of the norm's weight, then as many of its bias.
WARPKILN_INLINE u32 affine_table() { return tile_at(FIXED_TILES + STAGES * STAGE_TILES).address; }

struct Stage {
  Square x;

  WARPKILN_INLINE explicit Stage(u32 turn) : x(tile_at(FIXED_TILES + turn % STAGES * STAGE_TILES)) {}
  WARPKILN_INLINE Square groups(int tile) const { return x[1 + tile]; }
  /// grad_y with GATED, and else the residual.
  WARPKILN_INLINE Square beside() const { return x[1 + TILES]; }
};

/// Where a row lies in x and in the groups.
struct alignas(16) RowPlace {
  i64 in_x;
  i64 in_groups;

  WARPKILN_INLINE bool exists() const { return in_x != kAbsent; }
  static constexpr i64 kAbsent = i64{1} << 62;
};

/// Each is worked out once, a turn before its row is loaded.
WARPKILN_INLINE RowPlace& place_of(u32 turn, u32 row) {
  return shared_at<RowPlace>(affine_table() + 512 + (turn % (STAGES + 1) * 64 + row) * sizeof(RowPlace));
}

WARPKILN_INLINE u32 own_row(int pass) { return pass * kPassRows + threadIdx.x / 8; }
WARPKILN_INLINE u32 own_column(int tile = 0) { return 64 * tile + threadIdx.x % 8 * 8; }
