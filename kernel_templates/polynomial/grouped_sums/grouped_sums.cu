// out[g, c] = the sum of parts[piece, c] over the pieces of group g, in their order. With no rows, it clears `out`.
#include "polynomial/grouped_matmul/pieces.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    grouped_sums(T* out, const MATH* parts, const INDEX_T* ends, long long out_stride, int rows, int groups, int slice,
                 int width) {
  using namespace warpkiln;
  follow_earlier_kernels();
  const u64 element = u64{blockIdx.x} * THREADS + threadIdx.x;
  const int group = element / width;
  const int column = element % width;
  if (group >= groups) return;
  const GroupPieces<INDEX_T, GROUPED> pieces{ends, groups, rows, slice};
  const MATH* part = parts + i64{pieces.first_slot(group)} * width + column;
  const int count = pieces.count(group);
  T& result = out[group * out_stride + column];
  MATH sum = 0;
#pragma unroll 16
  for (int piece = 0; piece < count; ++piece) sum += part[i64{piece} * width];
  result = static_cast<T>(ADDS ? sum + static_cast<MATH>(result) : sum);
}
