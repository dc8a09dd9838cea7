// What the fused transition and its backward share. The weights are too large to stay in shared memory, so a persistent
// block streams them through a ring, CHUNK hidden channels at a time, once for every 64 WARPGROUPS rows.
#pragma once

#include "device/band/panel.cuh"
#include "device/ring.cuh"

using namespace warpkiln;
using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using Rows = Band<T, C, PADDED_C>;
using UpWeights = SnugTile<T, 2 * CHUNK, PADDED_C>;  // Packed in pairs.
using DownWeights = SnugTile<T, PADDED_C, CHUNK>;

inline constexpr int kBlockRows = WARPGROUPS * kWarpgroupRows;
inline constexpr int kChunks = ceil_div(HIDDEN, CHUNK);

class WeightStream {
  using Stages = Ring<STAGES, UpWeights::kBytes + DownWeights::kBytes, THREADS, WGMMA>;

 public:
  struct Chunk {
    UpWeights up;
    DownWeights down;
  };

  static WARPKILN_INLINE NormTable table() { return {shared_base() + Stages::kBytes}; }

  /// Synchronises the block.
  WARPKILN_INLINE WeightStream(const T* up, const T* down, u32 rows)
      : up_(up), down_(down), left_(ceil_div(ceil_div(rows, kBlockRows) - blockIdx.x, gridDim.x) * kChunks) {
#pragma unroll 1
    for (int stage = 0; stage < Stages::kAhead; ++stage) load_ahead();
  }

  /// Once for each chunk that is acquired.
  WARPKILN_INLINE void load_ahead() {
    if (left_ == 0) return;
    --left_;
    ring_.fill([&](u32 stage) {
      const Chunk tiles = chunk_at(stage);
      load_whole_tile_async<THREADS>(tiles.up, up_ + next_ * 2 * CHUNK * PADDED_C, PADDED_C, threadIdx.x);
      load_whole_tile_async<THREADS>(tiles.down, down_ + next_ * CHUNK, PADDED_HIDDEN, threadIdx.x);
    });
    if (++next_ == kChunks) next_ = 0;
  }

  WARPKILN_INLINE Chunk acquire() const { return chunk_at(ring_.acquire()); }
  WARPKILN_INLINE void release() { ring_.release(); }

 private:
  static WARPKILN_INLINE Chunk chunk_at(u32 stage) { return {{stage}, {stage + UpWeights::kBytes}}; }

  Stages ring_;
  const T* up_;
  const T* down_;
  u32 left_;
  int next_ = 0;
};
