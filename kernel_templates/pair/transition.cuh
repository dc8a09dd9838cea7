// What the conditioned transition and the transition's backward share. The weights are too large to stay in shared
// memory, so a persistent block streams them through a ring, CHUNK hidden channels at a time, once for every 64
// WARPGROUPS rows.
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

/// A packed matrix, and for TMA a map of it whose box is one block of its tile.
struct Packed {
  const T* data;
  const TensorMap& map;

  template <int STRIDE, class WeightTile>
  WARPKILN_INLINE void load(WeightTile tile, int row, int column, Barrier arrived) const {
    if constexpr (WGMMA) {
#pragma unroll
      for (int block = 0; block < WeightTile::kBlocks; ++block) {
        tma_load(tile.address + block * WeightTile::kBlockBytes, map, 0, row,
                 column + block * WeightTile::kBlockColumns, arrived);
      }
    } else {
      load_whole_tile_async<THREADS>(tile, data + row * STRIDE + column, STRIDE, threadIdx.x);
    }
  }
};

struct Chunk {
  UpWeights up;
  DownWeights down;
};

template <int HELD>
class WeightStream {
  static constexpr int kStageBytes = UpWeights::kBytes + DownWeights::kBytes;
  using Stages = Ring<STAGES, kStageBytes, THREADS, WGMMA, Count, HELD>;

 public:
  static WARPKILN_INLINE NormTable table() { return {shared_base() + Stages::kBytes}; }

  /// Synchronises the block.
  WARPKILN_INLINE WeightStream(Packed up, Packed down, u32 rows)
      : ring_({0, ceil_div(ceil_div(rows, kBlockRows) - blockIdx.x, gridDim.x) * kChunks}), up_(up), down_(down) {
#pragma unroll 1
    for (int stage = 0; stage < Stages::kAhead; ++stage) load_ahead();
  }

  WARPKILN_INLINE Chunk acquire() {
    load_ahead();
    return chunk_at(ring_.acquire());
  }
  WARPKILN_INLINE void release(int age = 0) const { ring_.release(age); }

 private:
  WARPKILN_INLINE void load_ahead() {
    ring_.fill(kStageBytes, [&](Count& chunks, u32 stage, Barrier arrived) {
      const int hidden = chunks.next++ % kChunks * CHUNK;
      up_.load<PADDED_C>(chunk_at(stage).up, 2 * hidden, 0, arrived);
      down_.load<PADDED_HIDDEN>(chunk_at(stage).down, 0, hidden, arrived);
    });
  }

  static WARPKILN_INLINE Chunk chunk_at(u32 stage) { return {{stage}, {stage + UpWeights::kBytes}}; }

  Stages ring_;
  Packed up_;
  Packed down_;
};
