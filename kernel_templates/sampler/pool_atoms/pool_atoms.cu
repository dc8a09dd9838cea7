// y[sample, token] = base[token] + the mean of relu(x) over the token's atoms. A block takes one token of one sample.
// It finds the first and the last of those atoms itself, so they need not be sorted, and sums them in order.
#include "device/numeric.cuh"

using namespace warpkiln;

// Left to itself, the assembler for sm_120 spills in order to fit more blocks on an SM.
extern "C" __global__ void __launch_bounds__(THREADS, __CUDA_ARCH__ >= 1200 ? 4 : 0)
    pool_atoms(float4* y, const float4* x, const float4* base, const INDEX_T* token, i64 batch_stride, i64 atom_stride,
               int atoms, u32 length, u32 samples) {
  __shared__ int ends[2];
  if (threadIdx.x < 2) ends[threadIdx.x] = threadIdx.x == 0 ? atoms : -1;
  __syncthreads();
  follow_earlier_kernels();
  const i64 sample = blockIdx.x / length;
  const i64 own = blockIdx.x % length;
  token += sample / samples * batch_stride;
#pragma unroll 8
  for (int atom = threadIdx.x; atom < atoms; atom += THREADS) {
    if (token[atom * atom_stride] != own) continue;
    atomicMin(&ends[0], atom);
    atomicMax(&ends[1], atom);
  }
  __syncthreads();
  if (threadIdx.x >= C / 4) return;

  float4 sum{};
  int count = 0;
#pragma unroll 8
  for (int atom = ends[0]; atom <= ends[1]; ++atom) {
    const float4 value = x[(sample * atoms + atom) * (C / 4) + threadIdx.x];
    if (token[atom * atom_stride] != own) continue;
    const auto relu = [](float each) { return each < 0 ? 0.0F : each; };
    sum = {sum.x + relu(value.x), sum.y + relu(value.y), sum.z + relu(value.z), sum.w + relu(value.w)};
    ++count;
  }
  const float share = 1.0F / max(count, 1);
  const float4 added = base[(sample / samples * length + own) * (C / 4) + threadIdx.x];
  y[i64{blockIdx.x} * (C / 4) + threadIdx.x] = {fmaf(sum.x, share, added.x), fmaf(sum.y, share, added.y),
                                                fmaf(sum.z, share, added.z), fmaf(sum.w, share, added.w)};
}
