// TF32 `wgmma` reads only tiles whose rows run along the depth, so others are transposed where they land.
#pragma once

#include "device/piece.cuh"
#include "device/ptx/shared_memory.cuh"

namespace warpkiln {

inline constexpr int kSquareBytes = 32 * 128;

/// A warp transposes one `half` of a swizzled square of 32 by 32 floats, in place.
///
/// A lane takes 4 by 4 of them, at (i, i ^ d) with one d for each eight lanes. So it writes where another of those has
/// just read, and no two of them meet in a bank.
WARPKILN_INLINE void turn_half_of_square(u32 square, u32 half) {
  const u32 down = lane_id() % 8;
  const u32 across = down ^ (4 * half + lane_id() / 8);
  const auto piece_at = [&](u32 rows, u32 columns, u32 row) -> Piece<float>& {
    return shared_at<Piece<float>>(((square + rows * 512 + (columns ^ rows % 2 * 4) * 16) ^ row * 16) + row * 128);
  };
  Piece<float> rows[4];
#pragma unroll
  for (int row = 0; row < 4; ++row) rows[row] = piece_at(down, across, row);
  __syncwarp();
#pragma unroll
  for (int row = 0; row < 4; ++row) {
    piece_at(across, down, row) = {{rows[0].words[row], rows[1].words[row], rows[2].words[row], rows[3].words[row]}};
  }
}

}  // namespace warpkiln
