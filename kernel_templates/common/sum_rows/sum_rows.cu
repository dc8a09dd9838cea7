// out[s, c] = the sum of source[r, c] over the rows r of slice s, in fp32 and always in the same order.
//
// A block takes 32 runs of WIDTH columns. Its warps share out the slice's rows, and meet once in shared memory.
#include "device/numeric.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    sum_rows(OUT_T* out, const T* source, long long stride, long long rows, long long columns, long long slice) {
  warpkiln::follow_earlier_kernels();
  struct alignas(WIDTH * sizeof(T)) Run {
    T elements[WIDTH];
  };
  __shared__ float parts[WARPS][WIDTH][32];
  const int warp = threadIdx.x / 32;
  const int lane = warpkiln::lane_id();
  const long long column = (blockIdx.x * 32LL + lane) * WIDTH;
  const long long end = column < columns ? min(rows, (blockIdx.y + 1) * slice) : 0;

  float sums[WIDTH] = {};
#pragma unroll 8
  for (long long row = blockIdx.y * slice + warp; row < end; row += WARPS) {
    const Run run = *reinterpret_cast<const Run*>(source + row * stride + column);
#pragma unroll
    for (int index = 0; index < WIDTH; ++index) sums[index] += run.elements[index];
  }
#pragma unroll
  for (int index = 0; index < WIDTH; ++index) parts[warp][index][lane] = sums[index];
  __syncthreads();

  for (int index = warp; index < WIDTH && column < columns; index += WARPS) {
    float total = 0;
#pragma unroll
    for (int part = 0; part < WARPS; ++part) total += parts[part][index][lane];
    out[blockIdx.y * columns + column + index] = total;
  }
}
