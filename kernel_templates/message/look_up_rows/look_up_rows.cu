// y = table[bucket] + bias. A block finishes a strip of every row of the table in shared memory, then only copies.
#include "device/piece.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    look_up_rows(T* y, const INDEX_T* bucket, i64 bucket_stride, const T* table, i64 row_stride, i64 column_stride,
                 const T* bias, i64 bias_stride, i64 rows) {
  follow_earlier_kernels();
  constexpr int kBlockRows = THREADS / ACROSS;
  constexpr int kBatch = 4;
  __shared__ Piece<T> finished[BUCKETS + 1][ACROSS];  // The last row is for buckets out of range.
  const int piece = threadIdx.x % ACROSS;
  const int column = (blockIdx.y * ACROSS + piece) * Piece<T>::kSize;
  for (int row = threadIdx.x / ACROSS; row <= BUCKETS && column < C; row += kBlockRows) {
    finished[row][piece] = Piece<T>::of([&](int index) {
      const float entry = row < BUCKETS ? float(table[row * row_stride + (column + index) * column_stride]) : 0.0F;
      return bias != nullptr ? entry + float(bias[(column + index) * bias_stride]) : entry;
    });
  }
  __syncthreads();
  if (column >= C) return;

  const i64 step = gridDim.x * kBlockRows;
  for (i64 first = blockIdx.x * kBlockRows + threadIdx.x / ACROSS; first < rows; first += kBatch * step) {
    u64 chosen[kBatch];
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) chosen[turn] = bucket[min(first + turn * step, rows - 1) * bucket_stride];
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) {
      const i64 row = first + turn * step;
      if (row < rows) finished[min(chosen[turn], u64{BUCKETS})][piece].store(y + row * C + column);
    }
  }
}
