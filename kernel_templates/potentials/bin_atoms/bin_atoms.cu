// Lays a grid over the cell and sorts the atoms by bin. One block does it all, which costs far less than the search
// that follows at any size, and takes one launch rather than five.
#include "potentials/bins.cuh"
#include "potentials/running_sums.cuh"

namespace warpkiln::potentials {

constexpr int kMostBinsAlong = 1024;
constexpr double kFarthestBin = 1e8;

WARPKILN_INLINE double dot(const double* a, const double* b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

/// Gives each axis that is not periodic a unit vector at right angles to the others.
WARPKILN_INLINE void complete_basis(double (&basis)[3][3], const int* periodic) {
  // It projects onto what the axes so far do not span.
  double rest[3][3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
#pragma unroll
  for (int turn = 0; turn < 6; ++turn) {
    const int axis = turn % 3;
    if ((periodic[axis] != 0) != (turn < 3)) continue;
    if (!periodic[axis]) {
      double longest = 0;
#pragma unroll
      for (int row = 0; row < 3; ++row) {
        if (rest[row][row] <= longest) continue;
        longest = rest[row][row];
#pragma unroll
        for (int each = 0; each < 3; ++each) basis[axis][each] = rest[row][each] * rsqrt(longest);
      }
    }
    const double part[3] = {dot(rest[0], basis[axis]), dot(rest[1], basis[axis]), dot(rest[2], basis[axis])};
    const double share = 1 / dot(part, part);
#pragma unroll
    for (int each = 0; each < 9; ++each) rest[each / 3][each % 3] -= part[each / 3] * part[each % 3] * share;
  }
}

WARPKILN_INLINE void lay_grid(Grid& grid, const double* cell, const int* periodic, double radius, int most_bins) {
  // The margin covers the rounding of a position's bin.
  const double width = radius * (1 + 1e-6);
  double basis[3][3];
#pragma unroll
  for (int each = 0; each < 9; ++each) {
    grid.cell[each / 3][each % 3] = basis[each / 3][each % 3] = periodic[each / 3] ? cell[each] : 0;
  }
  complete_basis(basis, periodic);

  double heights[3];
  grid.is_bad = false;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    const double* a = basis[(axis + 1) % 3];
    const double* b = basis[(axis + 2) % 3];
    const double normal[3] = {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
    const double volume = dot(normal, basis[axis]);
#pragma unroll
    for (int each = 0; each < 3; ++each) grid.to_bin[axis][each] = normal[each] / volume;
    heights[axis] = fabs(volume) * rsqrt(dot(normal, normal));
    grid.periodic[axis] = periodic[axis] != 0;
    if (periodic[axis] && !(heights[axis] * MOST_IMAGES >= width && isfinite(heights[axis]))) grid.is_bad = true;
    grid.bins[axis] = periodic[axis] ? fmax(1.0, fmin(heights[axis] / width, 1.0 * kMostBinsAlong)) : kMostBinsAlong;
  }
  int* bins = grid.bins;
  while (bins[0] * bins[1] * bins[2] > most_bins) {
    int& most = bins[bins[0] >= max(bins[1], bins[2]) ? 0 : bins[1] >= bins[2] ? 1 : 2];
    most = most * 2 / 3;
  }
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    // With two bins that repeat, the one to the left would also be the one to the right.
    if (!periodic[axis] && bins[axis] < 3) bins[axis] = 1;
    grid.reach[axis] = periodic[axis] && !grid.is_bad ? ceil(width * bins[axis] / heights[axis]) : bins[axis] > 1;
#pragma unroll
    for (int each = 0; each < 3; ++each) grid.to_bin[axis][each] *= periodic[axis] ? bins[axis] : 1 / width;
  }
}

/// Returns -1 for a position that is not finite, or too far out for its bin to be exact.
WARPKILN_INLINE int locate(const Grid& grid, const double* positions, int atom, BinnedAtom& binned) {
  int place[3];
  binned.atom = atom;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) binned.position[axis] = positions[3 * i64{atom} + axis];
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    const double coordinate = grid.coordinate(binned.position, axis);
    if (!(fabs(coordinate) < kFarthestBin)) return -1;
    place[axis] = coordinate;
  }
  return grid.bin_at(place, binned.image);
}

}  // namespace warpkiln::potentials

using namespace warpkiln;
using namespace warpkiln::potentials;

extern "C" __global__ void __launch_bounds__(THREADS)
    bin_atoms(Grid* laid, BinnedAtom* binned, int* bin_ends, const double* positions, const double* cell,
              const int* periodic, double radius, int atoms, int most_bins) {
  __shared__ Grid grid;
  follow_earlier_kernels();
  if (threadIdx.x == 0) lay_grid(grid, cell, periodic, radius, most_bins);
  for (int bin = threadIdx.x; bin < most_bins; bin += THREADS) bin_ends[bin] = 0;
  __syncthreads();

  bool is_bad = grid.is_bad;
  BinnedAtom own;
  for (int atom = threadIdx.x; atom < atoms && !is_bad; atom += THREADS) {
    const int bin = locate(grid, positions, atom, own);
    is_bad = bin < 0;
    if (is_bad) break;
    // Kept for the second pass, whose arithmetic must not be free to round otherwise.
    bin_ends[most_bins + atom] = bin;
    binned[i64{atoms} + atom] = own;
    atomicAdd(&bin_ends[bin], 1);
  }
  is_bad = __syncthreads_or(is_bad);
  if (threadIdx.x == 0) {
    *laid = grid;
    laid->is_bad = is_bad;
  }
  if (is_bad) return;

  // Each count becomes its bin's start, which the atoms then push to its end.
  const RunningSums<THREADS> sums(bin_ends, grid.bins[0] * grid.bins[1] * grid.bins[2]);
  for (int bin = sums.begin, start = sums.before; bin < sums.end; ++bin) {
    const int count = bin_ends[bin];
    bin_ends[bin] = start;
    start += count;
  }
  __syncthreads();
  for (int atom = threadIdx.x; atom < atoms; atom += THREADS) {
    binned[atomicAdd(&bin_ends[bin_ends[most_bins + atom]], 1)] = binned[i64{atoms} + atom];
  }
}
