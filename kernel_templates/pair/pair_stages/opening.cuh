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

/// What the opening does for the next round while it works.
template <class Prefetch, class Load>
struct Lookahead {
  Prefetch prefetch;  // A few tiles before the end: from further ahead, L2 would drop the lines again.
  Load load;          // After the last product.

  WARPKILN_INLINE Lookahead(Prefetch first, Load second) : prefetch(first), load(second) {}
};

/// Makes the opening's tiles, `AT_ONCE` in each turn. `finish(sums, tile)` works on each, beside the next product if
/// there are two, and must not branch. `end_turn(first_tile)` may.
template <class Finish, class EndTurn, class Ahead>
WARPKILN_INLINE void project(const Normed& normed, Weights& weights, Finish finish, EndTurn end_turn, Ahead ahead) {
  constexpr int kLast = OPENING_TILES - AT_ONCE;
  constexpr int kTilesAhead = PADDED_C <= 128 ? 4 : 2;
  constexpr int kPrefetchAt = kLast > kTilesAhead && !LOADS_EARLY ? kLast - kTilesAhead : 0;
  Sums<COLUMNS> sums[AT_ONCE];
  const auto turn = [&](int first, bool is_last) {
    if constexpr (AT_ONCE == 1) {
      weights.multiply<RowTile>(sums[0], normed.steps);
    } else {
      weights.multiply<RowTile>(sums[AT_ONCE - 1], normed.steps, [&] { finish(sums[0], first); });
    }
    if (is_last) ahead.load();
    const auto finish_last = [&] { finish(sums[AT_ONCE - 1], first + AT_ONCE - 1); };
    is_last || AT_ONCE == 1 ? finish_last() : weights.multiply<RowTile>(sums[0], normed.steps, finish_last);
    end_turn(first);
  };
  if constexpr (kPrefetchAt == 0) ahead.prefetch();
  if constexpr (AT_ONCE == 2) weights.multiply<RowTile>(sums[0], normed.steps);
#pragma unroll 1
  for (int first = 0; first < kLast; first += AT_ONCE) {
    if (kPrefetchAt > 0 && first == kPrefetchAt) ahead.prefetch();
    turn(first, false);
  }
  turn(kLast, true);
}

/// A warpgroup turns its results through two halves of its buffer by turns, so that one barrier each time is enough.
struct MultiplyOpening {
  using Turned = Tile<T, AT_ONCE * COLUMNS / 2, kWarpgroupRows>;
  /// A finite divisor whose reciprocal is flushed to zero.
  static constexpr float kShut = 3e38F;

  const PairWalk& walk;
  T* ab;
  const float* biases;
  int turn = 0;

  /// `keep` is each row's mask.
  template <class Ahead>
  WARPKILN_INLINE void run(const Normed& normed, Weights& weights, u32 row, float2 keep, Ahead ahead) {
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
      stage_output<true>(buffer(), reinterpret_cast<const Sums<COLUMNS / 2>&>(sums), walk.warp_row,
                         tile % AT_ONCE * COLUMNS / 2);
    };
    project(
        normed, weights, gate, [&](int tile) { store(tile, row); }, ahead);
  }

 private:
  WARPKILN_INLINE Turned buffer() const { return Turned{walk.buffer()}[turn]; }

  WARPKILN_INLINE void store(int tile, u32 row) {
    const Turned full = buffer();
    turn ^= 1;
    walk.sync_warpgroup();
    const int channel = tile * COLUMNS / 2;
    const u32 rows = walk.grid.rows;
    if (row >= rows) return;
    const Window<T> window{ab + i64{channel} * rows + row, rows,
                           2 * OPENING_WIDTH % Turned::kRows == 0 ? Turned::kRows : 2 * OPENING_WIDTH - channel,
                           kWarpgroupRows};
    store_tile<kWarpgroupThreads, true>(window, full, threadIdx.x % kWarpgroupThreads);
  }
};

struct AttentionOpening {
  static constexpr int kPlaneTiles = ceil_div(OPENING_WIDTH, COLUMNS);

  const PairWalk& walk;
  T* q;
  T* k;
  T* v;
  Logits bias;

  template <class Ahead>
  WARPKILN_INLINE void run(const Normed& normed, Weights& weights, u32 row, LaneRowNumbers own, Ahead ahead) const {
    bias.make<HEADS>(walk, normed, weights, row, [](Sums<16>& sums) {
#pragma unroll
      for (float& sum : sums) sum *= kLog2E;
    });
    const auto store = [&](const Sums<COLUMNS>& sums, int tile) {
      T* plane = tile < kPlaneTiles ? q : tile < 2 * kPlaneTiles ? k : v;
      const OutputPieces<T, OPENING_WIDTH, COLUMNS> out{own, tile % kPlaneTiles * COLUMNS};
      out.store<false, false>(plane, OPENING_WIDTH, sums);
    };
    project(
        normed, weights, store, [](int) {}, ahead);
  }
};
