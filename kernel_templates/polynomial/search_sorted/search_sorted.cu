// out[k] = how many entries of a sorted index lie below first_key + k. A thread searches for one key.
//
// Whatever the index holds, the results never decrease, so the ranges between them never overlap.
#include "device/numeric.cuh"

extern "C" __global__ void search_sorted(OUT_T* out, const T* index, const T* order, long long first_key,
                                         long long keys, long long entries) {
  using namespace warpkiln;
  const i64 key = i64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (key >= keys) return;
  i64 low = 0;
  for (i64 high = entries; low < high;) {
    const i64 middle = (low + high) / 2;
    const i64 place = PERMUTED ? order[middle] : middle;
    if (place < 0 || place >= entries || index[place] < first_key + key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  out[key] = low;
}
