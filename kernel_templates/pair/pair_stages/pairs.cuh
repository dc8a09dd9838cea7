// Which pairs fall to a warp, and how it holds them.
#pragma once

#include "pair/pair_stages/stream.cuh"
#include "pair/pair_stages/weights.cuh"

using Loaded = StreamPieces<X_T, PADDED_C>;
using Normed = Band<T, C, PADDED_C, true, X_T>;
/// The pairs between stages, in f32. Rows that are too wide for that take one stage only.
using Held = Sums<HOLDS ? PADDED_C : COLUMNS>;

enum class NormOf { closing, operand, transition, logits, opening };

/// Each warpgroup takes 64 rows of the grid at a time.
struct PairWalk : PanelWalk<COLUMNS, COLUMNS, COLUMNS, WARPGROUPS> {
  RowGrid grid;

  WARPKILN_INLINE explicit PairWalk(RowGrid of) : grid(of) {}

  WARPKILN_INLINE GridPlace at(u32 row, int half) const { return place(grid, row, half); }

  /// This lane's rows of x.
  WARPKILN_INLINE LaneRowNumbers pairs(u32 row) const {
    constexpr bool kIsPlain = !SWAPPED && CLOSING != CLOSING_multiply && OPENING != OPENING_multiply;
    LaneRowNumbers numbers = LaneRowNumbers::from(row + warp_row, grid.rows);
#pragma unroll
    for (int half = 0; half < 2 && !kIsPlain; ++half) {
      const GridPlace own = at(row, half);
      numbers.of[half] = grid.unpadded(SWAPPED ? GridPlace{own.batch, own.inner, own.outer, own.exists} : own);
    }
    return numbers;
  }

  /// Behind the weights lie a buffer for each warpgroup, and then the tables of the norms that the stages have.
  WARPKILN_INLINE u32 buffer() const { return shared_base() + BUFFER_OFFSET + warpgroup * BUFFER_BYTES; }

  static WARPKILN_INLINE NormTable table(NormOf norm) {
    constexpr int kOwn = Normed::kTableBytes;
    const int bytes[] = {(CLOSING != CLOSING_none) * kOwn, (CLOSING == CLOSING_multiply) * 8 * PADDED_CLOSING,
                         (CHUNKS > 0) * kOwn, (LOGITS > 0) * kOwn};
    u32 address = shared_base() + BUFFER_OFFSET + WARPGROUPS * BUFFER_BYTES;
#pragma unroll
    for (int earlier = 0; earlier < static_cast<int>(norm); ++earlier) address += bytes[earlier];
    return {address};
  }
};

/// A thread's share of a norm's table. Its loads are never skipped, so that those of all tables wait together.
template <class Rows, NormOf NORM, bool EXISTS>
struct NormParameters {
  static constexpr int kColumns = Rows::kTableBytes / sizeof(float2);
  float2 entries[ceil_div(kColumns, THREADS)];

  /// Either may be null, and `any` is then read for nothing.
  WARPKILN_INLINE NormParameters(const PARAM_T* weight, const PARAM_T* bias, const void* any) {
    const auto read = [&](const PARAM_T* from, int k, float absent) {
      const float value = (from != nullptr ? from : static_cast<const PARAM_T*>(any))[Rows::column_of(k)];
      return from != nullptr ? value : absent;
    };
#pragma unroll
    for (int first = 0; first < kColumns && EXISTS; first += THREADS)
      entries[first / THREADS] = {read(weight, first + threadIdx.x, 1), read(bias, first + threadIdx.x, 0)};
  }

  WARPKILN_INLINE void store() const {
#pragma unroll
    for (int first = 0; first < kColumns && EXISTS; first += THREADS) {
      if (const int k = first + threadIdx.x; k < kColumns)
        shared_at<float2>(PairWalk::table(NORM).address + k * sizeof(float2)) = entries[first / THREADS];
    }
  }
};

template <class... Norms>
WARPKILN_INLINE void fill_tables(const Norms&... norms) {
  (norms.store(), ...);
}

template <class Element>
WARPKILN_INLINE void set_normed(Normed& band, Element element, const RowMoments& moments, NormOf norm) {
  band.set_normed<AFFINE>(element, moments, PairWalk::table(norm));
  band.ready_for<Product>();
}

template <class Element>
WARPKILN_INLINE void normalise(Normed& band, Element element, NormOf norm, float eps) {
  set_normed(band, element, Normed::moments_of<NormKind::layer>(element, eps), norm);
}
