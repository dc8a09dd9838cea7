// What a convolution needs of an edge, from its vector: its piece of the radial table, and its spherical harmonics.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln::potentials {

struct Call {
  MATH* out;  // In the backward, the gradient of x.
  double* forces;
  double* virials;
  const MATH* x;
  const MATH* grad_out;
  const MATH* vectors;
  const int* senders;
  const int* ends;
  const int* species;
  const MATH* intervals;
  const MATH* table;
  int atoms;
  int edges;
  int pairs;
  int pieces;
};

/// The first harmonic is always 1, so its place holds the edge's coordinate in its piece, from -1 to 1. In a gradient,
/// that place holds the derivative by the coordinate.
struct alignas(16) Harmonics {
  MATH values[SLOTS];
};

struct alignas(8) Source {
  int sender;
  int row;  // Of the table; negative for an edge that adds nothing.
};

struct Edge {
  static constexpr MATH kRootOfThree = 1.7320508075688772935;
  static constexpr MATH kFirstDegree = REVERSED ? -kRootOfThree : kRootOfThree;

  /// An edge that is too short for the table, or has an index out of range, gets a coordinate of NaN.
  WARPKILN_INLINE Edge(const Call& call, int receiver, i64 edge, bool exists) {
    if (!exists) return;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) vector[axis] = call.vectors[3 * edge + axis];
    const int sender = call.senders[edge];
    length = sqrt(vector[0] * vector[0] + vector[1] * vector[1] + vector[2] * vector[2]);
    if (length >= call.intervals[2 * call.pieces - 1]) return;
    int piece = 0;
    for (int count = call.pieces; count > 1;) {
      const int half = count / 2;
      if (length >= call.intervals[2 * (piece + half)]) piece += half;
      count -= half;
    }
    const MATH begin = call.intervals[2 * piece];
    slope = 2 / (call.intervals[2 * piece + 1] - begin);

    bool is_valid = length >= begin && static_cast<u32>(sender) < call.atoms;
    i64 pair = 0;
    if (call.species != nullptr && is_valid) {
      const i64 low = min(call.species[sender], call.species[receiver]);
      const i64 high = max(call.species[sender], call.species[receiver]);
      pair = high * (high + 1) / 2 + low;
      is_valid = low >= 0 && pair < call.pairs;
    }
    source = is_valid ? Source{sender, static_cast<int>(pair) * call.pieces + piece} : Source{receiver, 0};
    coordinate = is_valid ? (length - begin) * slope - 1 : __uint_as_float(0x7FC00000U);
  }

  Source source{0, -1};
  MATH vector[3] = {};
  MATH length = 1;
  MATH coordinate = 0;
  MATH slope = 0;  // Of the coordinate, by the length.
};

}  // namespace warpkiln::potentials
