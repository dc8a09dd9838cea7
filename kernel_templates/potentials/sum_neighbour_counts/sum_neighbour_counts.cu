// Turns each atom's count of neighbours into the end of its edges. A list that cannot be whole is left empty.
#include "potentials/bins.cuh"
#include "potentials/running_sums.cuh"

using namespace warpkiln;
using namespace warpkiln::potentials;

extern "C" __global__ void __launch_bounds__(THREADS)
    sum_neighbour_counts(int* ends, i64* status, const int* counts, const Grid* grid, int atoms, int edges) {
  follow_earlier_kernels();
  const RunningSums<THREADS> sums(counts, atoms);
  const Fault fault = grid->is_bad ? kBadGeometry : sums.total > edges ? kTooManyEdges : kNoFault;
  i64 end = sums.before;
  for (int atom = sums.begin; atom < sums.end; ++atom) {
    end += counts[atom];
    ends[atom] = fault == kNoFault ? end : 0;
  }
  if (threadIdx.x < 2) status[threadIdx.x] = threadIdx.x == 0 ? sums.total : i64{fault};
}
