// faults = (how many entries of an index are out of range or out of their order, the place of the first or `entries`).
//
// One block does it all, so that nothing needs clearing first. Counts are faulty if negative, or once they add up to
// more than `bound`.
#include "device/numeric.cuh"

extern "C" __global__ void check_index(long long* faults, const T* index, const T* order, long long entries,
                                       long long bound) {
  using namespace warpkiln;
  __shared__ u64 count;
  __shared__ i64 first;
  if (threadIdx.x == 0) {
    count = 0;
    first = entries;
  }
  __syncthreads();
  const auto note = [&](i64 place) {
    atomicAdd(&count, 1ULL);
    atomicMin(&first, place);
  };
  const auto is_below = [](i64 value, i64 end) { return value >= 0 && value < end; };
  const auto visited = [&](i64 step) { return ORDER == ORDER_permuted ? i64{order[step]} : step; };

  if constexpr (ORDER == ORDER_counts) {
    for (i64 place = 0, total = 0; place < entries && threadIdx.x == 0; ++place) {
      const i64 rows = index[place];
      total = min(total + min(max(rows, 0LL), bound + 1), bound + 1);
      if (rows < 0 || total > bound) note(place);
    }
  } else {
    for (i64 place = threadIdx.x; place < entries; place += blockDim.x) {
      const bool lost = !is_below(visited(place), entries);
      const bool descends = ORDER != ORDER_any && place > 0 && !lost && is_below(visited(place - 1), entries) &&
                            index[visited(place)] < index[visited(place - 1)];
      if (lost || descends || !is_below(index[place], bound)) note(place);
    }
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
  faults[0] = count;
  faults[1] = first;
}
