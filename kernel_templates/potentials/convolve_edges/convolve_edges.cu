// out[receiver] = the sum over its edges of x[sender] times the edge's harmonics, channel by channel, with weights that
// are tabulated functions of the edge's length. With BACKWARD, it gives forces, virials and the gradient of x instead.
//
// A warp takes one task of one receiver, and no warp waits for another. Blocks that run together have the same task,
// so they share its columns of the table and of x in the caches.
#include "potentials/convolve_edges/sweep.cuh"
// The generated parts build on the header above.
#include "generated/convolution.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS, 2048 / (REGISTERS * WARPS))
    convolve_edges(MATH* out, double* forces, double* virials, const MATH* x, const MATH* grad_out, const MATH* vectors,
                   const int* senders, const int* ends, const int* species, const MATH* intervals, const MATH* table,
                   int atoms, int edges, int pairs, int pieces, int /*tasks*/) {
  using namespace warpkiln;
  using namespace warpkiln::potentials;
  __shared__ WarpEdges shared[WARPS];
  follow_earlier_kernels();
  const int warp = warp_id();
  const int receiver = blockIdx.x * WARPS + warp;
  if (receiver >= atoms) return;
  const Call call{out,     forces,    virials, x,     grad_out, vectors, senders, ends,
                  species, intervals, table,   atoms, edges,    pairs,   pieces};
  run_task(call, shared[warp], receiver, blockIdx.y);
}
