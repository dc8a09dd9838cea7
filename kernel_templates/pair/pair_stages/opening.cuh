// The start of a triangle op, with n = LN(y):
//
//   multiply:   ab[channel, row] = mask * sigmoid(n g^T + b) * (n p^T + b), zero in the grid's padding
//   attention:  q, k, v = n w^T in the order of x, and bias[head, outer, inner] = log2(e) n w_bias^T
#pragma once

#include "device/gemm/epilogue.cuh"
#include "pair/pair_stages/pairs.cuh"

/// A projection of each pair onto up to 16 heads.
struct Logits {
  T* data;
  i64 head_stride;
  GridStrides strides;

  /// `finish(sums)` may change them before they are stored.
  template <int HEADS, class Finish>
  WARPKILN_INLINE void make(const PairWalk& walk, const Normed& normed, Weights& weights, u32 row,
                            Finish finish) const {
    Sums<16> sums;
    weights.multiply<LogitTile>(sums, normed.steps);
    finish(sums);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const GridPlace place = walk.at(row, half);
      T* pair = data + place.offset(strides);
#pragma unroll
      for (int index = 0; index < (HEADS > 8 ? 4 : 2); ++index) {
        const int head = index / 2 * 8 + lane_id() % 4 * 2 + index % 2;
        if (place.exists && head < HEADS) pair[head * head_stride] = sums[index / 2 * 4 + 2 * half + index % 2];
      }
    }
  }
};

/// Makes the opening's tiles, `AT_ONCE` at a time. `finish(sums, tile)` works on each, and must not branch;
/// `store(all, first_tile)` takes them together. `reuse_band` is called after the last product.
template <class Finish, class Store, class ReuseBand>
WARPKILN_INLINE void project(const Normed& normed, Weights& weights, Finish finish, Store store, ReuseBand reuse_band) {
  const auto make = [&](int first, bool is_last) {
    Sums<COLUMNS> sums[AT_ONCE];
    RowTile tiles[AT_ONCE];
#pragma unroll
    for (RowTile& tile : tiles) tile = weights.next<RowTile>();
#pragma unroll
    for (int part = 0; part < AT_ONCE; ++part) Product::start(sums[part], normed.steps, tiles[part], false);
    if constexpr (AT_ONCE == 2) {
      Product::finish<1>(sums[0]);
      finish(sums[0], first);
    }
    Product::finish(sums[AT_ONCE - 1]);
#pragma unroll
    for (int age = 0; age < AT_ONCE; ++age) weights.release(age);
    if (is_last) reuse_band();
    finish(sums[AT_ONCE - 1], first + AT_ONCE - 1);
    store(sums, first);
  };
#pragma unroll 1
  for (int first = 0; first < OPENING_TILES - AT_ONCE; first += AT_ONCE) make(first, false);
  make(OPENING_TILES - AT_ONCE, true);
}

/// A warpgroup turns its results through two halves of its buffer by turns, so that one barrier each time is enough.
struct MultiplyOpening {
  using Turned = Tile<T, AT_ONCE * COLUMNS / 2, kWarpgroupRows>;
  /// A finite divisor whose reciprocal is flushed to zero.
  static constexpr float kShut = 3e38F;

  const PairWalk& walk;
  const TensorMap& map;
  T* ab;
  const float* biases;
  int turn = 0;

  /// `keep` is each row's mask.
  template <class ReuseBand>
  WARPKILN_INLINE void run(const Normed& normed, Weights& weights, u32 row, float2 keep, ReuseBand reuse_band) {
    const float divisors[2] = {keep.x == 0 ? kShut : fast_reciprocal(keep.x),
                               keep.y == 0 ? kShut : fast_reciprocal(keep.y)};
    const auto gate = [&](Sums<COLUMNS>& sums, int tile) {
      if constexpr (OPENING_BIASED) add_biases(sums, biases, tile * COLUMNS);
#pragma unroll
      for (int index = 0; index < COLUMNS / 4; ++index) {
        // The mask costs nothing inside the sigmoid's division.
        const float divisor = divisors[index / 2 % 2];
        sums[index] =
            fast_reciprocal(fmaf(fast_exp2(-kLog2E * sums[index]), divisor, divisor)) * sums[value_index<T>(index)];
        if constexpr (sizeof(T) == 4) sums[index] = round_to_tf32(sums[index]);  // As `wgmma` needs it next.
      }
    };
    project(
        normed, weights, gate, [&](const Sums<COLUMNS>(&sums)[AT_ONCE], int tile) { store(sums, tile, row); },
        reuse_band);
  }

  /// Until the buffer has been read.
  WARPKILN_INLINE void wait_for_stores() const {
    if (STORES_BY_TMA && leads()) wait_tma_stores();
  }

 private:
  static WARPKILN_INLINE bool leads() { return threadIdx.x % kWarpgroupThreads == 0; }

  WARPKILN_INLINE void store(const Sums<COLUMNS> (&sums)[AT_ONCE], int tile, u32 row) {
    const Turned buffer = Turned{walk.buffer()}[turn ^= 1];
#pragma unroll
    for (int part = 0; part < AT_ONCE; ++part) {
      stage_output<true>(buffer, reinterpret_cast<const Sums<COLUMNS / 2>&>(sums[part]), walk.warp_row,
                         part * COLUMNS / 2);
    }
    if constexpr (STORES_BY_TMA) fence_async_proxy();
    wait_for_stores();
    walk.sync_warpgroup();
    const int channel = tile * COLUMNS / 2;
    const u32 rows = walk.grid.rows;
    if constexpr (STORES_BY_TMA) {
      if (!leads()) return;
      tma_store(map, 0, channel, row, buffer.address);
      commit_tma_stores();
    } else {
      const Window<T> window{ab + i64{channel} * rows + row, rows, 2 * OPENING_WIDTH - channel,
                             row < rows ? kWarpgroupRows : 0};
      store_tile<kWarpgroupThreads, true>(window, buffer, threadIdx.x % kWarpgroupThreads);
    }
  }
};

struct AttentionOpening {
  static constexpr int kPlaneTiles = ceil_div(OPENING_WIDTH, COLUMNS);

  const PairWalk& walk;
  T* q;
  T* k;
  T* v;
  Logits bias;
  float q_factor;

  template <class ReuseBand>
  WARPKILN_INLINE void run(const Normed& normed, Weights& weights, u32 row, LaneRowNumbers own,
                           ReuseBand reuse_band) const {
    bias.make<HEADS>(walk, normed, weights, row, [](Sums<16>& sums) {
#pragma unroll
      for (float& sum : sums) sum *= kLog2E;
    });
    const auto store = [&](Sums<COLUMNS>(&sums)[AT_ONCE], int tile) {
      if (tile < kPlaneTiles) {
#pragma unroll
        for (int index = 0; index < AT_ONCE * COLUMNS / 2; ++index)
          sums[index / (COLUMNS / 2)][index % (COLUMNS / 2)] *= q_factor;
      }
      T* plane = tile < kPlaneTiles ? q : tile < 2 * kPlaneTiles ? k : v;
#pragma unroll
      for (int part = 0; part < AT_ONCE; ++part) {
        const OutputPieces<T, OPENING_WIDTH, COLUMNS> out{own, (tile % kPlaneTiles + part) * COLUMNS};
        out.store<false>(plane, OPENING_WIDTH, sums[part]);
      }
    };
    project(
        normed, weights, [](Sums<COLUMNS>&, int) {}, store, reuse_band);
  }
};
