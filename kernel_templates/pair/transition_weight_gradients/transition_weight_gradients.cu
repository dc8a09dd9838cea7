// The gradients of the transition's three matrices, from u = LN(x) and grad_y. Making the hidden channels again costs
// less than reading them.
//
// A block has 64 hidden channels and one slice of the rows, which it takes 64 at a time. Two warpgroups make the hidden
// channels and their gradients by turns, and hand them to a third, which keeps the sums and refills the ring. A slice's
// row of `parts` holds the gradients of w_a, w_b and w_s.
#include "device/gemm/warpgroup.cuh"
#include "device/ptx/wgmma_shared.cuh"
#include "pair/transition_hidden.cuh"

using namespace warpkiln;

constexpr int kChunk = 64;
constexpr int kMakers = 2;
constexpr int kRowSteps = kWarpgroupRows / 16;
// Named barriers. Each maker has one of the last two kinds, which it shares with the warpgroup that sums.
constexpr int kSummed = 1;
constexpr int kHanded = 2;
constexpr int kTaken = kHanded + kMakers;

using RowTile = Tile<T, kWarpgroupRows, PADDED_C>;
using HiddenTile = Tile<T, kWarpgroupRows, kChunk>;
using UpWeights = Tile<T, 2 * kChunk, PADDED_C>;
using DownWeights = Tile<T, PADDED_C, kChunk>;

WARPKILN_INLINE UpWeights up_weights() { return {shared_base()}; }
WARPKILN_INLINE DownWeights down_weights() { return {up_weights()[1].address}; }
/// The gradients of the gates and of the values, and then the hidden channels.
WARPKILN_INLINE HiddenTile handed_by(u32 maker) { return HiddenTile{down_weights()[1].address}[3 * maker]; }

struct Stage {
  u32 turn;

  static WARPKILN_INLINE RowTile tile(u32 number) { return RowTile{handed_by(kMakers).address}[number]; }
  WARPKILN_INLINE RowTile u() const { return tile(turn % STAGES * 2); }
  WARPKILN_INLINE RowTile grad_y() const { return u()[1]; }
  WARPKILN_INLINE Barrier full() const { return Barrier{tile(2 * STAGES).address}[turn % STAGES]; }
  WARPKILN_INLINE void wait() const { full().wait(turn / STAGES % 2); }
};

/// The last rows come first, since L2 still has them.
struct Slice {
  const TensorMap& u;
  const TensorMap& grad_y;
  u32 tiles;
  u32 number = blockIdx.x / CHUNKS;
  u32 count = gridDim.x / CHUNKS;
  u32 turns = ceil_div(tiles - number, count);

  WARPKILN_INLINE int first_row(u32 turn) const { return (tiles - 1 - number - turn * count) * kWarpgroupRows; }

  WARPKILN_INLINE void load(u32 turn) const {
    if (turn >= turns) return;
    const Stage stage{turn};
    stage.full().arrive_expecting(2 * RowTile::kBytes);
    load_operand<false>(stage.u(), u, 0, first_row(turn), 0, stage.full());
    load_operand<false>(stage.grad_y(), grad_y, 0, first_row(turn), 0, stage.full());
    // The ring is too short to wait for memory, so the slice's blocks ask L2 further ahead, by turns.
    if (turn + STAGES >= turns || turn % CHUNKS != blockIdx.x % CHUNKS) return;
#pragma unroll
    for (int column = 0; column < C; column += RowTile::kBlockColumns) {
      tma_prefetch(u, 0, first_row(turn + STAGES), column);
      tma_prefetch(grad_y, 0, first_row(turn + STAGES), column);
    }
  }
};

WARPKILN_INLINE void make_hidden(u32 maker, u32 turns) {
  const int warp_row = warp_id() % 4 * 16;
#pragma unroll 1
  for (Stage stage{maker}; stage.turn < turns; stage.turn += kMakers) {
    Sums<2 * kChunk> factors = {};
    Sums<kChunk> grads = {};
    stage.wait();
    pin_registers(factors);
    pin_registers(grads);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < PADDED_C / 16; ++step) {
      wgmma_from_shared<T, false, false>(factors, wgmma_descriptor<false>(stage.u(), step),
                                         wgmma_descriptor<false>(up_weights(), step));
      wgmma_from_shared<T, false, true>(grads, wgmma_descriptor<false>(stage.grad_y(), step),
                                        wgmma_descriptor<true>(down_weights(), step));
    }
    wgmma_commit();
    wgmma_wait();
    pin_registers(factors);
    pin_registers(grads);
    HiddenChannels<T, kChunk> hidden(factors, grads);
    pin_registers(hidden.grad_gates);  // Or the exponentials are put off until after the barrier.
    if (stage.turn >= kMakers) sync_group<2 * kWarpgroupThreads>(kTaken + maker);
    stage_output<false>(handed_by(maker)[0], hidden.grad_gates, warp_row, 0);
    stage_output<false>(handed_by(maker)[1], hidden.grad_values, warp_row, 0);
    stage_output<false>(handed_by(maker)[2], hidden.values, warp_row, 0);
    fence_async_proxy();
    signal_group<2 * kWarpgroupThreads>(kHanded + maker);
  }
}

WARPKILN_INLINE void store_sums(float* matrix, int hidden_stride, int channel_stride, const Sums<PADDED_C>& sums) {
#pragma unroll
  for (int at = 0; at < PADDED_C / 2; ++at) {
    const int hidden = blockIdx.x % CHUNKS * kChunk + threadIdx.x / 32 % 4 * 16 + lane_id() / 4 + at / 2 % 2 * 8;
    const int channel = at / 4 * 8 + lane_id() % 4 * 2 + at % 2;
    if (hidden < HIDDEN && channel < C) matrix[hidden * hidden_stride + channel * channel_stride] = sums[at];
  }
}

WARPKILN_INLINE void sum_gradients(const Slice& slice, float* parts) {
  const bool leads = warp_id() % 4 == 0;
  Sums<PADDED_C> sums[3] = {};
#pragma unroll
  for (auto& matrix : sums) pin_registers(matrix);
#pragma unroll 1
  for (Stage stage{0}; stage.turn < slice.turns; ++stage.turn) {
    const u32 maker = stage.turn % kMakers;
    sync_group<2 * kWarpgroupThreads>(kHanded + maker);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kRowSteps; ++step) {
#pragma unroll
      for (int matrix = 0; matrix < 3; ++matrix) {
        wgmma_from_shared<T, true, true>(sums[matrix], wgmma_descriptor<true>(handed_by(maker)[matrix], step),
                                         wgmma_descriptor<true>(matrix < 2 ? stage.u() : stage.grad_y(), step));
      }
    }
    wgmma_commit();
    wgmma_wait();
    if (stage.turn + kMakers < slice.turns) signal_group<2 * kWarpgroupThreads>(kTaken + maker);
    sync_group<kWarpgroupThreads>(kSummed);
    if (leads && elect_one_lane()) slice.load(stage.turn + STAGES);
    __syncwarp();
  }
#pragma unroll
  for (auto& matrix : sums) pin_registers(matrix);
  float* part = parts + i64{slice.number} * 3 * HIDDEN * C;
  store_sums(part, C, 1, sums[0]);
  store_sums(part + HIDDEN * C, C, 1, sums[1]);
  store_sums(part + 2 * HIDDEN * C, 1, HIDDEN, sums[2]);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    transition_weight_gradients(float* parts, const __grid_constant__ TensorMap u,
                                const __grid_constant__ TensorMap grad_y, const T* up, const T* down, u32 rows) {
  const Slice slice{u, grad_y, ceil_div(rows, kWarpgroupRows)};
  if (threadIdx.x < STAGES) Stage{threadIdx.x}.full().init(1);
  fence_async_proxy();
  __syncthreads();
  follow_earlier_kernels();
  for (u32 turn = 0; turn < STAGES && threadIdx.x == 0; ++turn) slice.load(turn);
  const int first_hidden = blockIdx.x % CHUNKS * kChunk;
  load_whole_tile_async<THREADS>(up_weights(), up + 2 * first_hidden * PADDED_C, PADDED_C, threadIdx.x);
  load_whole_tile_async<THREADS>(down_weights(), down + first_hidden, CHUNKS * kChunk, threadIdx.x);
  commit_async_copies();
  wait_async_copies<0>();
  fence_async_proxy();
  __syncthreads();

  if (const u32 warpgroup = warp_id() / 4; warpgroup < kMakers) {
    lower_register_limit<136>();
    make_hidden(warpgroup, slice.turns);
  } else {
    raise_register_limit<232>();
    sum_gradients(slice, parts);
  }
}
