// The grid of bins in which a neighbour list looks for atoms.
//
// A periodic axis cuts the cell into bins. Any other axis has bins as wide as the list's radius, which repeat without
// moving their atoms. So no bounding box is needed, and an atom that has flown far away does not coarsen the grid.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln::potentials {

/// The second number of a list's status.
enum Fault { kNoFault, kTooManyEdges, kBadGeometry };

WARPKILN_INLINE int floor_div(int value, int divisor) { return value / divisor - (value % divisor < 0); }

struct Grid {
  double cell[3][3];    // Zero for an axis that is not periodic.
  double to_bin[3][3];  // A position's product with a row counts bins along that axis.
  int bins[3];
  int reach[3];  // How many bins to each side can hold a neighbour.
  int periodic[3];
  int is_bad;

  WARPKILN_INLINE double coordinate(const double* position, int axis) const {
    return floor(position[0] * to_bin[axis][0] + position[1] * to_bin[axis][1] + position[2] * to_bin[axis][2]);
  }

  /// The bin at `place`, which may lie in any image of the grid. `image` is zero along an axis that is not periodic.
  WARPKILN_INLINE int bin_at(const int (&place)[3], int (&image)[3]) const {
    int bin = 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const int turns = floor_div(place[axis], bins[axis]);
      bin = bin * bins[axis] + (place[axis] - turns * bins[axis]);
      image[axis] = periodic[axis] ? turns : 0;
    }
    return bin;
  }
};

struct BinnedAtom {
  double position[3];
  int image[3];
  int atom;
};

// The plan sizes their buffers.
static_assert(sizeof(Grid) <= 32 * sizeof(i64) && sizeof(BinnedAtom) == 5 * sizeof(i64));

}  // namespace warpkiln::potentials
