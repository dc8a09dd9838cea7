// A warp searches the bins around one atom. The first launch counts its neighbours, and the second, with FILLS, writes
// them. They are found in an order that atomics chose, so they are then sorted, by counting those that come earlier.
#include "potentials/bins.cuh"

namespace warpkiln::potentials {

struct Neighbour {
  u64 key;  // The sender's species, its shell of distance, and its number.
  int shift[3];

  WARPKILN_INLINE bool precedes(const Neighbour& other) const {
    if (key != other.key) return key < other.key;
    if (shift[0] != other.shift[0]) return shift[0] < other.shift[0];
    return shift[1] != other.shift[1] ? shift[1] < other.shift[1] : shift[2] < other.shift[2];
  }
};
static_assert(sizeof(Neighbour) == 3 * sizeof(i64));

/// Returns the squared length. The roundings are spelt out, so that both launches find the same edges.
WARPKILN_INLINE double edge_vector(double (&vector)[3], const Grid& grid, const double* receiver, const double* sender,
                                   const int (&shift)[3]) {
  double squared = 0;
#pragma unroll
  for (int each = 0; each < 3; ++each) {
    vector[each] = receiver[each] - sender[each];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) vector[each] = fma(1.0 * shift[axis], grid.cell[axis][each], vector[each]);
    squared = fma(vector[each], vector[each], squared);
  }
  return squared;
}

}  // namespace warpkiln::potentials

using namespace warpkiln;
using namespace warpkiln::potentials;

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    find_neighbours(int* counts, Neighbour* found, int* senders, T* vectors, T* shifts, const int* ends,
                    const Grid* laid, const BinnedAtom* binned, const int* bin_ends, const double* positions,
                    const int* species, double squared_radius, double shells_per_area, int atoms, int edges) {
  __shared__ Grid grid;
  follow_earlier_kernels();
  if (threadIdx.x == 0) grid = *laid;
  __syncthreads();
  const int listed = FILLS && atoms > 0 ? ends[atoms - 1] : 0;
  if constexpr (FILLS) {
    const i64 threads = i64{gridDim.x} * blockDim.x;
    for (i64 at = 3 * i64{listed} + i64{blockIdx.x} * blockDim.x + threadIdx.x; at < 3 * i64{edges}; at += threads) {
      vectors[at] = 0;
      if (shifts != nullptr) shifts[at] = 0;
      if (at % 3 == 0) senders[at / 3] = 0;
    }
  }
  const int slot = blockIdx.x * WARPS + warp_id();
  if (slot >= atoms || (FILLS && listed == 0)) return;
  if (grid.is_bad) {
    if (!FILLS && lane_id() == 0) counts[slot] = 0;
    return;
  }

  const BinnedAtom own = binned[slot];
  const int first_edge = FILLS && own.atom > 0 ? ends[own.atom - 1] : 0;
  const int room = FILLS ? ends[own.atom] - first_edge : 0;
  int home[3];
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) home[axis] = grid.coordinate(own.position, axis);

  // The lanes look up 32 bins at once, and the warp then goes through the atoms of each.
  const int across[3] = {2 * grid.reach[0] + 1, 2 * grid.reach[1] + 1, 2 * grid.reach[2] + 1};
  const int visits = across[0] * across[1] * across[2];
  i64 count = 0;
  for (int first_visit = 0; first_visit < visits; first_visit += 32) {
    u32 visit = first_visit + lane_id();
    int place[3], images[3];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      place[axis] = home[axis] - grid.reach[axis] + static_cast<int>(take_index(visit, across[axis]));
    }
    const int bin = grid.bin_at(place, images);
    const int begins = bin > 0 ? bin_ends[bin - 1] : 0;
    const int finishes = bin_ends[bin];
    for (int lane = 0; lane < min(32, visits - first_visit); ++lane) {
      const int end = __shfl_sync(~0U, finishes, lane);
      int image[3];
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) image[axis] = __shfl_sync(~0U, images[axis], lane);
      for (int first = __shfl_sync(~0U, begins, lane); first < end; first += 32) {
        const BinnedAtom other = binned[min(first + lane_id(), end - 1)];
        Neighbour neighbour;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) neighbour.shift[axis] = other.image[axis] - image[axis];
        double vector[3];
        const double squared = edge_vector(vector, grid, own.position, other.position, neighbour.shift);
        const bool is_self =
            other.atom == own.atom && (neighbour.shift[0] | neighbour.shift[1] | neighbour.shift[2]) == 0;
        const bool is_near = first + lane_id() < end && squared < squared_radius && !is_self;
        const u32 near = __ballot_sync(~0U, is_near);
        const i64 at = count + __popc(near & ((1U << lane_id()) - 1));
        count += __popc(near);
        if (!is_near || at >= room) continue;
        const u64 kind = species != nullptr ? species[other.atom] & 0xFFFF : 0;
        neighbour.key = kind << 48 | static_cast<u64>(squared * shells_per_area) << 32 | other.atom;
        found[first_edge + at] = neighbour;
      }
    }
  }
  if constexpr (!FILLS) {
    if (lane_id() == 0) counts[own.atom] = min(count, i64{0x7FFFFFFF});
    return;
  }

  __syncwarp();
  for (int at = lane_id(); at < room; at += 32) {
    const Neighbour neighbour = found[first_edge + at];
    i64 edge = first_edge;
#pragma unroll 4
    for (int other = 0; other < room; ++other) edge += found[first_edge + other].precedes(neighbour);
    const int sender = senders[edge] = static_cast<u32>(neighbour.key);
    double vector[3];
    edge_vector(vector, grid, own.position, positions + 3 * i64{sender}, neighbour.shift);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      vectors[3 * edge + axis] = vector[axis];
      if (shifts != nullptr) shifts[3 * edge + axis] = neighbour.shift[axis];
    }
  }
}
