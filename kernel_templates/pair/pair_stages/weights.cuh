// The weights of all stages, packed as one image of shared memory in the order in which they are read. They stay there
// if they fit. Otherwise they stream through a ring, once for each round of the block's rows.
#pragma once

#include "device/band/panel.cuh"
#include "device/ring.cuh"

using namespace warpkiln;
using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;

using RowTile = Tile<T, COLUMNS, PADDED_C>;  // Of a layer that reads the normed pairs.
using ValueTile = Tile<T, COLUMNS, PADDED_CLOSING>;
using LogitTile = Tile<T, 16, PADDED_C>;

/// One group of the transition's hidden channels.
struct TransitionTiles {
  RowTile up;
  Tile<T, PADDED_C, COLUMNS / 2, 64> down;
  static constexpr int kBytes = RowTile::kBytes + decltype(down)::kBytes;
};

/// Resident weights count as a ring that never turns.
template <bool RESIDENT = STAGES == 0>
class WeightImage {
 public:
  WARPKILN_INLINE WeightImage(const T* /*image*/, u32 /*rounds*/) {}

  static WARPKILN_INLINE void load_whole(const T* image) {
#pragma unroll 4
    for (int at = 16 * threadIdx.x; at < WEIGHT_BYTES; at += 16 * THREADS)
      copy_async(shared_base() + at, image + at / sizeof(T), 16);
  }

  WARPKILN_INLINE void start_round() { next_ = shared_base(); }
  WARPKILN_INLINE u32 take(int bytes) { return (next_ += bytes) - bytes; }
  WARPKILN_INLINE void release(int /*age*/ = 0) const {}

 private:
  u32 next_;
};

template <>
class WeightImage<false> {
  struct Progress {
    u32 rounds;
    u32 stage = 0;
    u32 offset = 0;

    WARPKILN_INLINE bool done() const { return rounds == 0; }
  };
  using Stages = Ring<(STAGES > 0 ? STAGES : HELD), STAGE_BYTES, THREADS, WGMMA, Progress, HELD>;

 public:
  /// Synchronises the block.
  WARPKILN_INLINE WeightImage(const T* image, u32 rounds) : ring_({rounds}), image_(image) {
#pragma unroll 1
    for (int stage = 0; stage < Stages::kAhead; ++stage) load_ahead();
  }

  static WARPKILN_INLINE void load_whole(const T* /*image*/) {}

  WARPKILN_INLINE void start_round() {}
  WARPKILN_INLINE u32 take(int /*bytes*/) {
    load_ahead();
    return ring_.acquire();
  }
  WARPKILN_INLINE void release(int age = 0) const { ring_.release(age); }

 private:
  static WARPKILN_INLINE int bytes_of(int stage) {
    if (!VALUES_FIRST && (stage -= GATE_TILES * PARTS) < 0) return RowTile::kBytes / PARTS;
    if ((stage -= VALUE_TILES * PARTS) < 0) return ValueTile::kBytes / PARTS;
    if (VALUES_FIRST) return RowTile::kBytes / PARTS;
    if ((stage -= CHUNKS) < 0) return TransitionTiles::kBytes;
    return stage < LOGIT_TILES ? LogitTile::kBytes : RowTile::kBytes / PARTS;
  }

  WARPKILN_INLINE void load_ahead() {
    ring_.fill(0, [&](Progress& progress, u32 address, Barrier arrived) {
      const int bytes = bytes_of(progress.stage++);
      const T* source = image_ + progress.offset / sizeof(T);
      if constexpr (WGMMA) {
        arrived.arrive_expecting(bytes);
        tma_load_bytes(address, source, bytes, arrived);
      } else {
#pragma unroll 4
        for (int at = 16 * threadIdx.x; at < bytes; at += 16 * THREADS)
          copy_async(address + at, source + at / sizeof(T), 16);
      }
      progress.offset += bytes;
      if (progress.offset == WEIGHT_BYTES) progress = {progress.rounds - 1};
    });
  }

  Stages ring_;
  const T* image_;
};

struct Nothing {
  WARPKILN_INLINE void operator()() const {}
};

struct Weights : WeightImage<> {
  using WeightImage<>::WeightImage;

  template <class WeightTile>
  WARPKILN_INLINE WeightTile next() {
    return {take(WeightTile::kBytes)};
  }

  WARPKILN_INLINE TransitionTiles acquire() {
    const u32 address = take(TransitionTiles::kBytes);
    return {{address}, {address + RowTile::kBytes}};
  }

  /// sums = rows weights^T, for the next tile. `meanwhile` runs beside the product, and must not branch.
  template <class WeightTile, int COUNT, int STEPS, class Meanwhile = Nothing>
  WARPKILN_INLINE void multiply(float (&sums)[COUNT], const Fragment (&rows)[STEPS], Meanwhile meanwhile = {}) {
    constexpr int kParts = is_same<WeightTile, LogitTile> ? 1 : PARTS;
    using Part = Tile<T, WeightTile::kRows, WeightTile::kColumns / kParts>;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Product::start(sums, reinterpret_cast<const Fragment(*)[STEPS / kParts]>(rows)[part], next<Part>(), part > 0);
      if (part == 0) meanwhile();
      Product::finish(sums);
      release();
    }
  }
};

/// Adds the packed biases of the columns from `first` on.
template <int COUNT>
WARPKILN_INLINE void add_biases(float (&sums)[COUNT], const float* biases, int first) {
#pragma unroll
  for (int index = 0; index < COUNT; index += 2) {
    const auto pair = *reinterpret_cast<const float2*>(biases + first + index / 4 * 8 + lane_id() % 4 * 2);
    sums[index] += pair.x;
    sums[index + 1] += pair.y;
  }
}
