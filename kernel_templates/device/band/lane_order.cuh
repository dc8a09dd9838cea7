// The order of columns that lets activations go between global memory and the matrix cores without shared memory.
//
// A row is cut into groups of 64 bytes, and each lane of a quad holds one 16-byte piece of every group. The matrix
// instructions deal a group out in another order, so packed weights are permuted to match.
#pragma once

#include "device/piece.cuh"

namespace warpkiln {

template <class T>
constexpr int kGroupColumns = 4 * Piece<T>::kSize;

/// The column of the output that position `n` of a product must make.
template <class T>
WARPKILN_INLINE int column_at_output(int n) {
  const int within = n % kGroupColumns<T>;
  return n - within + within % 8 / 2 * Piece<T>::kSize + within / 8 * 2 + within % 2;
}

/// The column of a left operand that meets position `k` of the depth, if its rows were read as pieces of `Source`.
template <class T, class Source = T>
WARPKILN_INLINE int column_at_depth(int k) {
  if constexpr (sizeof(Source) != sizeof(T)) return column_at_output<Source>(k);
  constexpr int kPerWord = Piece<T>::kPerWord;
  const int word = k / kPerWord % 16;
  return k / kGroupColumns<T> * kGroupColumns<T> + (word % 4 * 4 + word / 4) * kPerWord + k % kPerWord;
}

/// The first column of this lane's piece of a group.
template <class T>
WARPKILN_INLINE int piece_column(int group) {
  return group * kGroupColumns<T> + lane_id() % 4 * Piece<T>::kSize;
}

/// Where a product's sums have element `index` of this lane's piece, in its upper or lower row.
template <class T>
WARPKILN_INLINE int sum_index(int group, int half, int index) {
  return 2 * Piece<T>::kSize * group + 4 * (index / 2) + 2 * half + index % 2;
}

}  // namespace warpkiln
