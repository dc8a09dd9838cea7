// Operands and sums in registers. `mma.sync` and `wgmma` lay them out alike: of a warp's 16 rows, a lane holds rows
// lane / 4 and lane / 4 + 8, and shares each with the three other lanes of its quad.
#pragma once

#include "device/gemm/problem.cuh"

namespace warpkiln {

/// 16 rows by one step. Word w is in the upper or lower row by w % 2, and in the first or second 16 bytes by w / 2.
using Fragment = u32[4];

/// 16 rows by `COLUMNS`. Sum 4 j + 2 h + c is in the lane's row h and in column 8 j + 2 (lane % 4) + c.
template <int COLUMNS>
using Sums = float[COLUMNS / 2];

/// Over the four lanes that share a row. The whole warp must call it.
WARPKILN_INLINE float quad_sum(float part) { return sum_over_lanes<4>(part); }

/// What a prologue or epilogue knows of a lane's two rows.
template <class Stage>
struct LaneRows {
  typename Stage::Row rows[2];
  int rows_left;  // From the upper one on. Past the end, the last row stands in.

  LaneRows() = default;
  WARPKILN_INLINE LaneRows(const Stage& stage, int batch, int warp_row, int row_count)
      : rows{stage.row(batch, index(warp_row, 0, row_count)), stage.row(batch, index(warp_row, 1, row_count))},
        rows_left(row_count - warp_row - lane_id() / 4) {}

  static WARPKILN_INLINE int index(int warp_row, int half, int row_count) {
    return min(warp_row + lane_id() / 4 + 8 * half, row_count - 1);
  }
};

/// Rows `row` to `row + 15` of an operand tile. `AS_B` orders the words for `mma` as two operands of 8 rows.
template <bool TRANSPOSED, bool AS_B = false, class OperandTile>
WARPKILN_INLINE void load_fragment(Fragment& fragment, OperandTile tile, int row, int step) {
  const auto row_of = [&](int matrix) { return row + 8 * (AS_B ? matrix / 2 : matrix % 2); };
  const auto k_of = [&](int matrix) {
    return (2 * step + (AS_B ? matrix % 2 : matrix / 2)) * OperandTile::kPieceColumns;
  };
  if constexpr (TRANSPOSED && sizeof(typename OperandTile::Element) == 4) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {  // ldmatrix transposes 16-bit elements alone.
      fragment[word] = shared_at<u32>(tile.at(k_of(word) + lane_id() % 4, row_of(word) + lane_id() / 4));
    }
  } else {
    const int matrix = lane_id() / 8;
    load_matrices<TRANSPOSED>(fragment, TRANSPOSED ? tile.at(k_of(matrix) + lane_id() % 8, row_of(matrix))
                                                   : tile.at(row_of(matrix) + lane_id() % 8, k_of(matrix)));
  }
}

WARPKILN_INLINE void round_fragment(Fragment& fragment) {
#pragma unroll
  for (u32& word : fragment) word = __float_as_uint(round_to_tf32(__uint_as_float(word)));
}

/// The k, within its step, of the first element of a fragment's word.
template <class T>
WARPKILN_INLINE int depth_in_step(int word) {
  return (16 * (word / 2) + 4 * (lane_id() % 4)) / sizeof(T);
}

/// One whole row of A, spread over a quad.
template <class T, int DEPTH, int STEPS>
struct RowElements {
  const Fragment (&fragments)[STEPS];
  int half;

  /// The sum of `term(a)` over the row. The whole warp must call it.
  template <class Term>
  WARPKILN_INLINE float sum(Term term) const {
    constexpr int kStepDepth = 32 / sizeof(T);
    float total = 0;
#pragma unroll
    for (int piece = 0; piece < DEPTH / (kStepDepth / 2); ++piece) {
      const u32 word = fragments[piece / 2][2 * (piece % 2) + half];
      total += sizeof(T) == 4 ? term(unpack<T>(word, 0)) : term(unpack<T>(word, 0)) + term(unpack<T>(word, 1));
    }
    return quad_sum(total);
  }
};

/// Readies a fragment of A whose step starts at `first_k`: runs the prologue, and rounds for `tf32`.
template <class G, class Prologue>
WARPKILN_INLINE void prepare_fragment(Fragment& fragment, const Prologue& prologue, const LaneRows<Prologue>& lane,
                                      int first_k, int depth) {
  using T = typename G::Element;
  if constexpr (!is_same<Prologue, NoPrologue>) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const auto changed = [&](int index) {
        const int k = first_k + depth_in_step<T>(word) + index;
        return k < depth ? prologue(unpack<T>(fragment[word], index), lane.rows[word % 2], k) : 0.0F;
      };
      fragment[word] = sizeof(T) == 4 ? __float_as_uint(changed(0)) : pack_pair<T>(changed(0), changed(1));
    }
  }
  if constexpr (G::kPrecision == Precision::tf32) round_fragment(fragment);
}

/// For `tf32x3`: leaves the high parts in `fragment`.
WARPKILN_INLINE void split_fragment(Fragment& fragment, Fragment& low) {
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    const float whole = __uint_as_float(fragment[word]);
    low[word] = __float_as_uint(tf32_remainder(whole));
    fragment[word] = __float_as_uint(round_to_tf32(whole));
  }
}

}  // namespace warpkiln
