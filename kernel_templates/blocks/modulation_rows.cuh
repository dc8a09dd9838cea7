// The rows of a residual stream and of its modulation, as the lanes of a warp hold them.
#pragma once

#include "blocks/ranges.cuh"
#include "common/samples.cuh"

/// The gate of one update, and the scale and shift of the norm after it. The samples share their rows.
#define WARPKILN_MODULATION_PARAMETERS                                                                                 \
  const T *gates, const T *scales, const T *shifts, const float *range, u32 gate_stride, u32 norm_stride, u32 samples, \
      u32 length, float eps

namespace warpkiln {

/// Keeps constants that are added to a global address in the instructions. Else the compiler folds each into the lane's
/// offset, and holds two registers for every access.
template <class Element>
WARPKILN_INLINE Element* as_base(Element* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

/// Eight neighbouring columns. In f32 they are two pieces, which lie `apart` elements from each other.
template <class Element>
struct Eight {
  static constexpr int kSize = Piece<Element>::kSize;

  Piece<Element> pieces[8 / kSize];

  /// Issued where it stands, and past L1, which may hold what a later kernel has overwritten.
  WARPKILN_INLINE void load(const Element* first, int apart = 4) {
#pragma unroll
    for (int piece = 0; piece < 8 / kSize; ++piece) {
      u32(&words)[4] = pieces[piece].words;
      asm volatile("ld.global.cg.v4.b32 {%0,%1,%2,%3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "l"(__cvta_generic_to_global(first + piece * apart)));
    }
  }
  WARPKILN_INLINE float operator[](int index) const { return pieces[index / kSize][index % kSize]; }

  template <class Value>
  static WARPKILN_INLINE void store(Element* first, Value value, int apart = 4) {
#pragma unroll
    for (int piece = 0; piece < 8 / kSize; ++piece)
      Piece<Element>::of([&](int index) { return value(piece * kSize + index); }).store(first + piece * apart);
  }
};

/// Where a lane's eight columns lie in each group of 32. Between the launches of a stack, the f32 stream is
/// `interleaved`, so that each instruction of a quad moves whole sectors.
struct GroupLayout {
  bool interleaved = false;

  WARPKILN_INLINE int first() const { return lane_id() % 4 * (interleaved ? 4 : 8); }
  WARPKILN_INLINE int apart() const { return interleaved ? 16 : 4; }
};

/// A lane's share of `COLUMNS` columns of two rows, indexed as the sums of a product whose output is in lane order.
template <class Element, int COLUMNS>
struct LaneMatrix {
  Eight<Element> groups[COLUMNS / 32][2];

  WARPKILN_INLINE void load(const Element* matrix, u32 stride, const u32 (&rows)[2], GroupLayout layout = {}) {
#pragma unroll
    for (int part = 0; part < COLUMNS / 16; ++part)
      groups[part / 2][part % 2].load(as_base(matrix + u64{rows[part % 2]} * stride + layout.first()) + part / 2 * 32,
                                      layout.apart());
  }
  WARPKILN_INLINE float operator[](int index) const {
    return groups[index / 16][index / 2 % 2][index % 16 / 4 * 2 + index % 2];
  }

  /// Writes `value(index)` to the rows that exist.
  template <class Value>
  static WARPKILN_INLINE void store(Element* matrix, u32 stride, const u32 (&rows)[2], const bool (&exists)[2],
                                    Value value, GroupLayout layout = {}) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!exists[half]) continue;
      Element* const row = as_base(matrix + u64{rows[half]} * stride + layout.first());
#pragma unroll
      for (int group = 0; group < COLUMNS / 32; ++group)
        Eight<Element>::store(
            row + group * 32, [&](int index) { return value(sum_index<f16>(group, half, index)); }, layout.apart());
    }
  }
};

/// The sum of `term(index)` over the sums of one of a lane's rows, and over its quad.
template <int COLUMNS, class Term>
WARPKILN_INLINE float sum_in_row(int half, Term term) {
  float sums[2] = {};
#pragma unroll
  for (int place = 0; place < COLUMNS / 4; ++place) sums[place % 2] += term(place / 2 * 4 + 2 * half + place % 2);
  return quad_sum(sums[0] + sums[1]);
}

/// scale * LN(x) + range * shift for one row, as it is stored.
template <int WIDTH>
struct RowNorm {
  float bound;
  float of_centred;
  float of_shift;

  RowNorm() = default;
  /// From the sums of the squares of the centred row, and of its shifts.
  WARPKILN_INLINE RowNorm(float squares, float shift_squares, float range, float eps)
      : bound(normed_bound<WIDTH>(fabsf(range) * fast_sqrt(shift_squares))),
        of_centred(rsqrtf(squares / WIDTH + eps) * __fdividef(kStoredLength, bound)),
        of_shift(range * __fdividef(kStoredLength, bound)) {}

  WARPKILN_INLINE float stored(float centred, float scale, float shift) const {
    return fmaf(centred * of_centred, scale, shift * of_shift);
  }
};

}  // namespace warpkiln
