// A band's C channels as a product's sums, in lane order, and what can be done with them between products.
#pragma once

#include "device/band/band.cuh"

using namespace warpkiln;
using Values = Sums<PADDED_C>;

inline constexpr int kPieceSize = Piece<T>::kSize;
inline constexpr int kGroups = PADDED_C / kGroupColumns<T>;

WARPKILN_INLINE bool has_group(int group) { return (group + 1) * kGroupColumns<T> <= C || piece_column<T>(group) < C; }

/// Calls `visit(at, half, column)` for each of this lane's values, the padding too.
template <class Visit>
WARPKILN_INLINE void for_each_value(Visit visit) {
#pragma unroll
  for (int piece = 0; piece < 2 * kGroups; ++piece) {
#pragma unroll
    for (int index = 0; index < kPieceSize; ++index) {
      visit(sum_index<T>(piece / 2, piece % 2, index), piece % 2, piece_column<T>(piece / 2) + index);
    }
  }
}

/// Or the compiler works out every matrix's addresses ahead of the loops, and spills them.
template <class Pointer>
WARPKILN_INLINE void keep_addresses_here(Pointer& matrix, LaneRowNumbers& rows) {
  asm volatile("" : "+r"(rows.of[0]), "+r"(rows.of[1]), "+l"(matrix));
}

/// A lane's share of a matrix's rows, still packed, with zeros where the matrix has no such row or column.
struct RowPieces {
  Piece<T> pieces[2 * kGroups];

  WARPKILN_INLINE RowPieces(const T* matrix, LaneRowNumbers rows) {
    keep_addresses_here(matrix, rows);
#pragma unroll
    for (int piece = 0; piece < 2 * kGroups; ++piece) {
      pieces[piece] = Piece<T>::load_if(rows.of[piece % 2] >= 0 && has_group(piece / 2),
                                        rows.address<C>(matrix, piece % 2) + piece_column<T>(piece / 2));
    }
  }

  /// Calls `take(at, element)` for each value.
  template <class Take>
  WARPKILN_INLINE void for_each(Take take) const {
#pragma unroll
    for (int piece = 0; piece < 2 * kGroups; ++piece) {
#pragma unroll
      for (int index = 0; index < kPieceSize; ++index)
        take(sum_index<T>(piece / 2, piece % 2, index), pieces[piece][index]);
    }
  }
};

template <class Take>
WARPKILN_INLINE void read_rows(const T* matrix, LaneRowNumbers rows, Take take) {
  RowPieces(matrix, rows).for_each(take);
}

/// Stores `make(at)`, which is called once for each value.
template <class Make>
WARPKILN_INLINE void write_rows(T* matrix, LaneRowNumbers rows, Make make) {
  keep_addresses_here(matrix, rows);
#pragma unroll
  for (int piece = 0; piece < 2 * kGroups; ++piece) {
    const auto elements = Piece<T>::of([&](int index) { return make(sum_index<T>(piece / 2, piece % 2, index)); });
    if (rows.of[piece % 2] >= 0 && has_group(piece / 2)) {
      elements.store(rows.address<C>(matrix, piece % 2) + piece_column<T>(piece / 2));
    }
  }
}

WARPKILN_INLINE int half_of(int at) { return at / 2 % 2; }

/// The means of `term(at, column)` over this lane's two rows.
struct RowMeans {
  float of[2] = {};

  template <class Term>
  WARPKILN_INLINE explicit RowMeans(Term term) {
    for_each_value([&](int at, int half, int column) {
      if (C == PADDED_C || column < C) of[half] += term(at, column);
    });
#pragma unroll
    for (float& mean : of) mean = quad_sum(mean) * (1.0F / C);
  }
};

/// Brings each row to mean 0 and variance 1. Returns the two rows' scales.
WARPKILN_INLINE float2 normalise_rows(Values& values, LaneRowNumbers rows, float eps) {
  const RowMeans mean([&](int at, int) { return values[at]; });
  for_each_value([&](int at, int half, int) { values[at] -= mean.of[half]; });
  const RowMeans variance([&](int at, int) { return values[at] * values[at]; });
  const auto scale_of = [&](int half) { return rows.of[half] < 0 ? 0.0F : rsqrtf(variance.of[half] + eps); };
  const float2 scale{scale_of(0), scale_of(1)};
  for_each_value([&](int at, int half, int) { values[at] *= half == 0 ? scale.x : scale.y; });
  return scale;
}

/// Sums down the columns, spread over the warp: each lane ends with a few neighbouring ones.
struct ColumnSums {
  static constexpr int kCount = PADDED_C / 32;
  float of[kCount] = {};

  static WARPKILN_INLINE int first_column() {
    const int first = lane_id() / 4 * kCount;
    return piece_column<T>(first / kPieceSize) + first % kPieceSize;
  }

  /// Adds `term(at)` of all sixteen rows.
  template <class Term>
  WARPKILN_INLINE void add(Term term) {
    float parts[8 * kCount];
#pragma unroll
    for (int own = 0; own < 8 * kCount; ++own) {
      const int upper = sum_index<T>(own / kPieceSize, 0, own % kPieceSize);
      parts[own] = term(upper) + term(upper + 2);
    }
    halve<4>(parts);
    halve<2>(parts);
    halve<1>(parts);
#pragma unroll
    for (int own = 0; own < kCount; ++own) of[own] += parts[own];
  }

  WARPKILN_INLINE void store(T* row) const {
#pragma unroll
    for (int own = 0; own < kCount; ++own) {
      if (first_column() < C) row[first_column() + own] = of[own];
    }
  }

 private:
  /// Lanes `QUADS` quads apart each keep one half of their columns, and hand over the other.
  template <int QUADS>
  static WARPKILN_INLINE void halve(float (&parts)[8 * kCount]) {
    const bool second = (lane_id() & 4 * QUADS) != 0;
#pragma unroll
    for (int own = 0; own < QUADS * kCount; ++own) {
      const float low = parts[own];
      const float high = parts[own + QUADS * kCount];
      parts[own] = (second ? high : low) + __shfl_xor_sync(~0U, second ? low : high, 4 * QUADS);
    }
  }
};
