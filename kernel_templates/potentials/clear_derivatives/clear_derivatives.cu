// Clears all that the backward of a convolution adds to, in one launch.
#include "device/numeric.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    clear_derivatives(double* forces, double* virials, T* grad_x, i64 atoms, i64 width) {
  follow_earlier_kernels();
  const i64 at = i64{blockIdx.x} * THREADS + threadIdx.x;
  if (at < 3 * atoms) forces[at] = 0;
  if (at < 9 * atoms) virials[at] = 0;
  if (at < width * atoms) grad_x[at] = 0;
}
