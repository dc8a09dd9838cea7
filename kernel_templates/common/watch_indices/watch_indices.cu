// Looks through up to four indices, one for each blockIdx.y, and tells the host of a bad entry. Only an index without
// an order may have strides.
#include "common/index_entries.cuh"
#include "device/launch_order.cuh"

using namespace warpkiln;

struct Watched {
  const T* index;
  const T* order;
  int kind;
  i64 entries;
  i64 bound;
};

#define WARPKILN_WATCHED_PARAMETERS(n) const T *index##n, const T *order##n, int kind##n, i64 entries##n, i64 bound##n
#define WARPKILN_WATCHED(n) \
  Watched { index##n, order##n, kind##n, entries##n, bound##n }

extern "C" __global__ void __launch_bounds__(THREADS)
    watch_indices(u64* report, u32 first_label, WARPKILN_WATCHED_PARAMETERS(0), WARPKILN_WATCHED_PARAMETERS(1),
                  WARPKILN_WATCHED_PARAMETERS(2), WARPKILN_WATCHED_PARAMETERS(3), u32 middle, u32 inner,
                  i64 outer_stride, i64 middle_stride, i64 inner_stride, u32 independent) {
  const InTurn in_turn(independent);
  const auto [index, order, kind, entries, bound] = blockIdx.y == 0   ? WARPKILN_WATCHED(0)
                                                    : blockIdx.y == 1 ? WARPKILN_WATCHED(1)
                                                    : blockIdx.y == 2 ? WARPKILN_WATCHED(2)
                                                                      : WARPKILN_WATCHED(3);
  const u64 label = first_label + blockIdx.y;
  const auto tell = [report, label](IndexFault fault, i64 place) { report_index(report, label, fault, place); };

  if (kind == int(IndexOrder::counts)) {
    if (blockIdx.x > 0 || threadIdx.x >= 32) return;
    i64 total = 0;
    for (i64 place = threadIdx.x; place < entries; place += 32) {
      if (index[place] < 0) tell(IndexFault::range, place);
      total = min(total + min(max(i64{index[place]}, 0LL), bound + 1), bound + 1);
    }
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) total += __shfl_xor_sync(~0U, total, distance);
    if (total > bound && threadIdx.x == 0) tell(IndexFault::total, 0);
    return;
  }

  const bool is_sorted = kind != int(IndexOrder::any);
  const SortedIndex<T> sorted{index, order, entries};
  const bool padding_is_last = is_sorted && sorted.ends_in_padding();
  for (i64 place = i64{blockIdx.x} * THREADS + threadIdx.x; place < entries; place += i64{gridDim.x} * THREADS) {
    u64 rest = place;
    i64 offset = 0;
    if (middle > 1 || inner > 1) {
      offset = take_index(rest, inner) * inner_stride;
      offset += take_index(rest, middle) * middle_stride;
    }
    if (is_out_of_range(index[offset + rest * outer_stride], bound)) return tell(IndexFault::range, place);
    if (is_sorted && sorted.breaks_order_at(place, padding_is_last)) return tell(IndexFault::order, place);
  }
}
