// What streams through the ring of `atom_stack`, and how its blocks wait for each other's keys.
#pragma once

#include "atoms/key_rows.cuh"
#include "device/ring.cuh"

namespace warpkiln {

inline constexpr int kAtomWidth = 128;
inline constexpr int kAtomHeads = kAtomWidth / kHeadWidth;
inline constexpr int kChunkWidth = 32;  // Hidden channels of one stage.
inline constexpr int kChunks = HIDDEN / kChunkWidth;
inline constexpr int kBlockAtoms = WARPGROUPS * kWarpgroupRows;
inline constexpr int kExtraKeys = kWindowKeys - kWindowQueries;  // That a block reads beyond as many as it has atoms.

using SquareWeights = Tile<T, kAtomWidth, kAtomWidth>;
using UpWeights = Tile<T, FACTORS * kChunkWidth, kAtomWidth>;
using DownWeights = SnugTile<T, kAtomWidth, kChunkWidth>;

/// Which atoms a block takes. Where the last wave would leave SMs idle, the launch has spare blocks: the last samples
/// are then cut finer, and their blocks use two warpgroups of three.
struct BlockPlace {
  u32 sample;
  u32 number;  // Within the sample.
  u32 size = kBlockAtoms;

  WARPKILN_INLINE BlockPlace(u32 length, u32 all_samples) {
    const u32 coarse = ceil_div(length, kBlockAtoms);
    sample = blockIdx.x / coarse;
    number = blockIdx.x % coarse;
    if (WARPGROUPS < 3 || gridDim.x == all_samples * coarse) return;
    const u32 fine = ceil_div(length, 2 * kWarpgroupRows);
    const u32 first_fine = all_samples - (gridDim.x - all_samples * coarse) / (fine - coarse);
    if (sample < first_fine) return;
    sample = first_fine + (blockIdx.x - first_fine * coarse) / fine;
    number = (blockIdx.x - first_fine * coarse) % fine;
    size = 2 * kWarpgroupRows;
  }

  WARPKILN_INLINE u32 first_atom() const { return number * size; }
};

/// One sample's keys in one layer, and for each of its blocks the count of warps that have written theirs.
struct SharedKeys {
  char* rows;
  i64 head_bytes;
  u32* written;
  int length;
  int block_atoms;

  WARPKILN_INLINE void announce(u32 block) const {
    __syncwarp();
    if (lane_id() == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(written + block) : "memory");
  }

  /// Until the warps that copy them can read the staged keys. The first and the last block also write the zeros around
  /// the atoms.
  WARPKILN_INLINE void wait_for(int first_key) const {
    if (WGMMA && warp_id() > 0) return;
    const int atom = min(max(first_key + min(lane_id() * block_atoms, block_atoms + kExtraKeys - 1), 0), length - 1);
    u32 warps;
    do {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(warps) : "l"(written + atom / block_atoms) : "memory");
    } while (__any_sync(~0U, warps < block_atoms / 16));
    __syncwarp();
    if constexpr (WGMMA) asm volatile("fence.proxy.async.global;" ::: "memory");
  }
};

/// Hands out a layer's stages in order: the weights of k, v, q and g; each head's keys; the output's weights; and the
/// chunks of the transition. Each is a contiguous run of bytes.
class StackFeed {
  static constexpr u32 kFirstKeys = 4;
  static constexpr u32 kOutput = kFirstKeys + kAtomHeads;
  static constexpr u32 kLayerStages = kOutput + 1 + kChunks;
  static constexpr int kChunkBytes = UpWeights::kBytes + DownWeights::kBytes;
  static constexpr int kKeyBytes = (kBlockAtoms + kExtraKeys) * KeyRows<T>::kRowBytes;

  struct Progress {
    const char* weights;
    u32 stage;
    u32 layer;
    u32 layers;

    WARPKILN_INLINE bool done() const { return layer == layers; }
  };
  using Stages = Ring<STAGES, STAGE_BYTES, THREADS, WGMMA, Progress>;
  static_assert(kKeyBytes <= STAGE_BYTES && SquareWeights::kBytes <= STAGE_BYTES);
  static_assert(Stages::kAhead <= 1, "the keys are waited for one stage before they are read");

 public:
  static constexpr int kBytes = Stages::kBytes;

  WARPKILN_INLINE StackFeed(const T* weights, u32 layers)
      : ring_({reinterpret_cast<const char*>(weights), 0, 0, layers}) {}

  /// Reads only weights. `keys(layer)` gives the `SharedKeys`.
  template <class Keys>
  WARPKILN_INLINE void start(Keys keys) {
    if constexpr (Stages::kAhead > 0) load_ahead(keys, 0);
  }
  /// The keys are staged from `first_key` on.
  template <class Keys>
  WARPKILN_INLINE u32 acquire(Keys keys, int first_key) {
    load_ahead(keys, first_key);
    return ring_.acquire();
  }
  WARPKILN_INLINE void release() { ring_.release(); }
  /// For a warpgroup with no atoms.
  WARPKILN_INLINE void pass_all(u32 layers) {
#pragma unroll 1
    for (u32 stage = 0; stage < layers * kLayerStages; ++stage) {
      ring_.acquire();
      ring_.release();
    }
  }

 private:
  template <class Keys>
  WARPKILN_INLINE void load_ahead(Keys keys, int first_key) {
    ring_.fill(0, [&](Progress& progress, u32 stage, Barrier arrived) {
      const char* source = progress.weights;
      int bytes = progress.stage <= kOutput ? SquareWeights::kBytes : kChunkBytes;
      if (const u32 head = progress.stage - kFirstKeys; head < kAtomHeads) {
        const SharedKeys shared = keys(progress.layer);
        source = shared.rows + head * shared.head_bytes + (kRowsBeforeAtoms + first_key) * i64{KeyRows<T>::kRowBytes};
        bytes = kKeyBytes;
      } else {
        progress.weights += bytes;
      }
      if (++progress.stage == kLayerStages) progress = {progress.weights, 0, progress.layer + 1, progress.layers};
      if constexpr (WGMMA) {
        arrived.arrive_expecting(bytes);
        tma_load_bytes(stage, source, bytes, arrived);
      } else {
#pragma unroll 2
        for (int at = 16 * threadIdx.x; at < bytes; at += 16 * THREADS) copy_async(stage + at, source + at, 16);
      }
    });
  }

  Stages ring_;
};

}  // namespace warpkiln
