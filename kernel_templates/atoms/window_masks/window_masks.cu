// For each window of 32 atoms, its first key, and which of its 128 keys exist and are kept. Word q holds bit 8 g + i
// for key 32 g + 8 q + i, as lane q of a quad meets them. A thread takes one word. It also clears the counts of
// `atom_stack`.
#include "device/numeric.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    window_masks(int* starts, u32* kept, u32* counts, i64 count_size, const MASK_T* mask, i64 batch_stride,
                 i64 atom_stride, int length, u32 shifts_inward, u32 /*batch*/) {
  follow_earlier_kernels();
  for (i64 at = (blockIdx.y * i64{gridDim.x} + blockIdx.x) * THREADS + threadIdx.x; at < count_size;
       at += i64{THREADS} * gridDim.x * gridDim.y)
    counts[at] = 0;
  const auto is_kept = [&](int atom) {
    return atom >= 0 && atom < length &&
           (mask == nullptr || float(mask[blockIdx.y * batch_stride + atom * atom_stride]) != 0);
  };
  int count = 0;
  for (int first = 0; first < length && shifts_inward != 0; first += THREADS)
    count += __syncthreads_count(is_kept(first + threadIdx.x));

  const int windows = ceil_div(length, 32);
  const int window = (blockIdx.x * THREADS + threadIdx.x) / 4;
  if (window >= windows) return;
  const int centred = 32 * window - 48;
  const int start = shifts_inward != 0 ? max(0, min(centred, count - 128)) : centred;
  u32 bits = 0;
#pragma unroll
  for (int bit = 0; bit < 32; ++bit) bits |= u32{is_kept(start + bit / 8 * 32 + threadIdx.x % 4 * 8 + bit % 8)} << bit;
  starts[blockIdx.y * windows + window] = start;
  kept[(i64{blockIdx.y} * windows + window) * 4 + threadIdx.x % 4] = bits;
}
