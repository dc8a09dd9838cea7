// out[r, c] = the sum over k of parts[r, k, c], always in the same order.
//
// A thread takes EACH elements or, if there are MANY copies, one of SHARES shares of one element's.
#include "device/polynomial/widened.cuh"

extern "C" __global__ void __launch_bounds__(COLUMNS* SHARES)
    sum_copies(T* out, long long stride, const MATH* __restrict__ parts, long long rows, int copies) {
  using namespace warpkiln;
  __shared__ MATH shares[SHARES][COLUMNS];
#pragma unroll
  for (int each = 0; each < EACH; ++each) {
    const u64 element = (u64{blockIdx.x} * EACH + each) * COLUMNS + threadIdx.x;
    const i64 row = element / WIDTH;
    const int column = element % WIDTH;
    MATH sum = 0;
#pragma unroll 4
    for (int copy = threadIdx.y; copy < (row < rows ? copies : 0); copy += SHARES) {
      sum += parts[(row * copies + copy) * WIDTH + column];
    }
    if constexpr (MANY) {
      shares[threadIdx.y][threadIdx.x] = sum;
      __syncthreads();
      if (threadIdx.y > 0) return;
      for (int share = 1; share < SHARES; ++share) sum += shares[share][threadIdx.x];
    }
    if (row < rows) put<ADDS>(out + row * stride + column, sum);
  }
}
