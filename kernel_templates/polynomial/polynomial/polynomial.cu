// One pass of a segmented polynomial: out[row, segment, t] += the sum over paths of coefficient * product of inputs.
//
// The generator cuts the polynomial into parts that fit the registers. A team takes one task, which is LANES channels
// of one part, through one piece of the batch. Neighbouring warps take the tasks of the same piece, and no warp waits
// for another. A piece is `span` rows or, if GROUPED, one of `slices` slices of the rows that one value of a sorted
// index has; then a team owns what it sums, and needs no atomics.
#include "device/polynomial/sweep.cuh"
// The generated parts build on the header above.
#include "generated/parts.cuh"

namespace warpkiln::polynomial {

WARPKILN_INLINE Piece slice_of(Piece whole, int slice, int slices) {
  const i64 length = slices == 1 ? whole.end - whole.begin : ceil_div(whole.end - whole.begin, slices);
  return {min(whole.begin + slice * length, whole.end), min(whole.begin + (slice + 1) * length, whole.end),
          whole.group};
}

/// After the groups' pieces come STRAY_PIECES for the rows before the first group, and as many for those after the
/// last.
WARPKILN_INLINE Piece piece_of_group(u32 piece, const i64* starts, u32 groups, u32 slices, i64 rows) {
  const int group = piece / slices;
  if (group < groups) return slice_of({starts[group], starts[group + 1], group}, piece % slices, slices);
  const int stray = piece - groups * slices;
  const Piece outside = stray < STRAY_PIECES ? Piece{0, starts[0], -1} : Piece{starts[groups], rows, -1};
  return slice_of(outside, stray % STRAY_PIECES, STRAY_PIECES);
}

}  // namespace warpkiln::polynomial

#define WARPKILN_EACH_OPERAND(each)                                                                                   \
  each(0) each(1) each(2) each(3) each(4) each(5) each(6) each(7) each(8) each(9) each(10) each(11) each(12) each(13) \
      each(14) each(15)
#define WARPKILN_EACH_INDEX(each) each(0) each(1) each(2) each(3) each(4) each(5)
#define WARPKILN_OPERAND_PARAMETERS(n) void *data##n, long long stride##n,
#define WARPKILN_INDEX_PARAMETERS(n) const INDEX_T *index##n, int bound##n,
#define WARPKILN_OPERAND(n) {data##n, stride##n},
#define WARPKILN_INDEX(n) {index##n, bound##n},

extern "C" __global__ void __launch_bounds__(32 * WARPS, 2048 / (REGISTERS * WARPS))
    polynomial_pass(WARPKILN_EACH_OPERAND(WARPKILN_OPERAND_PARAMETERS) WARPKILN_EACH_INDEX(WARPKILN_INDEX_PARAMETERS)
                        const INDEX_T* order,
                    const long long* starts, long long rows, int groups, int slices, int span, unsigned pieces) {
  using namespace warpkiln;
  using namespace warpkiln::polynomial;
  __shared__ MATH staging[32 * WARPS * kStagedByLane];
  const u64 warp = u64{blockIdx.x} * WARPS + warp_id();
  const i64 piece = warp / TASKS * (32 / LANES) + lane_id() / LANES;
  if (piece >= pieces) return;

  Piece places{min(piece * span, rows), min((piece + 1) * span, rows), 0};
  if constexpr (GROUPED) places = piece_of_group(piece, starts, groups, slices, rows);
  const Call call{
      {WARPKILN_EACH_OPERAND(WARPKILN_OPERAND)}, {WARPKILN_EACH_INDEX(WARPKILN_INDEX)}, {order, rows}, places};
  run_task(call, {static_cast<int>(warp % TASKS), piece, staging + (threadIdx.x - Team::lane()) * kStagedByLane});
}
