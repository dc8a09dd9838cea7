// y[residue] = the sum of some rows of `edges`, always in the same order: with LISTED those that `invert_index` lists,
// and else the residue's own. A block takes a strip of one residue's columns.
#include "device/launch_order.cuh"
#include "device/piece.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    sum_edges(T* y, const T* edges, const uint2* runs, const u32* order, u32 neighbours, u32 independent) {
  const InTurn in_turn(independent);
  constexpr int kSize = Piece<T>::kSize;
  constexpr int kBlockRows = THREADS / ACROSS;
  constexpr int kBatch = 8;
  __shared__ float parts[kSize][THREADS + 1];
  const uint2 run = LISTED ? runs[blockIdx.x] : uint2{blockIdx.x * neighbours, neighbours};
  const int column = (blockIdx.y * ACROSS + threadIdx.x % ACROSS) * kSize;

  float sums[kSize] = {};
  for (u32 first = threadIdx.x / ACROSS; first < run.y && column < C; first += kBatch * kBlockRows) {
    u32 rows[kBatch];
    Piece<T> pieces[kBatch];
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) {
      const u32 at = run.x + min(first + turn * kBlockRows, run.y - 1);
      rows[turn] = LISTED ? order[at] : at;
    }
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) {
      pieces[turn] = Piece<T>::load_if(first + turn * kBlockRows < run.y, edges + i64{rows[turn]} * C + column);
    }
#pragma unroll
    for (int index = 0; index < kBatch * kSize; ++index) sums[index % kSize] += pieces[index / kSize][index % kSize];
  }
#pragma unroll
  for (int index = 0; index < kSize; ++index) parts[index][threadIdx.x] = sums[index];
  __syncthreads();

  for (int own = threadIdx.x; own < ACROSS * kSize; own += THREADS) {
    float total = 0;
#pragma unroll
    for (int row = 0; row < kBlockRows; ++row) total += parts[own % kSize][row * ACROSS + own / kSize];
    if (const int at = blockIdx.y * ACROSS * kSize + own; at < C) y[i64{blockIdx.x} * C + at] = total;
  }
}
