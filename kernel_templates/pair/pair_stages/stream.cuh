// The pairs in memory. Between two launches of a network, an f32 stream may be packed to 24 bits, which keeps it to
// 2^-15 and spares a quarter of its traffic.
//
// Of each four pieces that a lane has of a row, the last is not stored. The upper three bytes of its elements take the
// place of the lowest bytes of the other three. The row keeps its place in the tensor, and its last quarter is unused.
#pragma once

#include "device/band/band.cuh"

using namespace warpkiln;

/// It loads as x is laid out, and stores as y is.
template <class Element, int WIDTH>
struct StreamPieces : OutputPieces<Element, C, WIDTH> {
  using Plain = OutputPieces<Element, C, WIDTH>;

  WARPKILN_INLINE void load_residual(const Element* matrix) {
    if constexpr (!X_PACKED) Plain::load_residual(matrix);
#pragma unroll
    for (int piece = 0; piece < Plain::kCount && X_PACKED; ++piece) {
      if (!is_dropped(piece)) this->residual[piece] = Piece<Element>::load_if(this->exists(piece), at(matrix, piece));
    }
  }

  WARPKILN_INLINE float loaded(int sum, u32 zero = 0) const {
    const int piece = sum / 8 * 2 + sum / 2 % 2;
    if (!X_PACKED || !is_dropped(piece)) return Plain::loaded(sum, zero);
    const auto host = [&](int byte) { return this->residual[piece - 8 + 2 * byte].words[sum % 8 / 4 * 2 + sum % 2]; };
    return __uint_as_float(__byte_perm(__byte_perm(host(1), host(2), 0x0400), host(3), 0x4210));
  }

  WARPKILN_INLINE void store(Element* matrix, const Sums<WIDTH>& sums) const {
    if constexpr (!Y_PACKED) Plain::template store<false>(matrix, C, sums);
#pragma unroll
    for (int piece = 0; piece < Plain::kCount && Y_PACKED; ++piece) {
      if (is_dropped(piece) || !this->exists(piece)) continue;
      const auto bits = [&](int group, int index) {
        return __float_as_uint(sums[sum_index<float>(group, piece % 2, index)]);
      };
      const auto hosting = [&](int index) {
        return __uint_as_float(__byte_perm(bits(piece / 2, index), bits(piece / 2 | 3, index), 0x3215 + piece / 2 % 4));
      };
      Piece<Element>::of(hosting).store(at(matrix, piece));
    }
  }

 private:
  static WARPKILN_INLINE bool is_dropped(int piece) { return piece / 2 % 4 == 3; }

  template <class Pointer>
  WARPKILN_INLINE Pointer at(Pointer matrix, int piece) const {
    return this->rows.template address<C>(matrix, piece % 2) + this->first_column / 4 * 3 +
           piece_column<float>(piece / 2 - piece / 8);
  }
};

template <class Element>
WARPKILN_INLINE void prefetch_pairs(const Element* x, LaneRowNumbers rows) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (rows.of[half] >= 0) prefetch_row<X_PACKED ? C / 4 * 3 : C>(rows.address<C>(x, half));
  }
}
