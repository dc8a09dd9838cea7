// y = table[bucket] + bias. A thread takes 16 bytes of each of BATCH rows, and finds the table in L1.
#include "device/piece.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    look_up_rows(T* y, const INDEX_T* bucket, i64 bucket_stride, const T* table, const T* bias, i64 rows) {
  follow_earlier_kernels();
  const int column = threadIdx.x % PIECES * Piece<T>::kSize;
  const i64 first = i64{blockIdx.x} * BATCH * BLOCK_ROWS + threadIdx.x / PIECES;
  u64 chosen[BATCH];
#pragma unroll
  for (int turn = 0; turn < BATCH; ++turn)
    chosen[turn] = bucket[min(first + turn * BLOCK_ROWS, rows - 1) * bucket_stride];
  const auto shift = Piece<T>::load_if(bias != nullptr, bias + column);
  Piece<T> entries[BATCH];
#pragma unroll
  for (int turn = 0; turn < BATCH; ++turn) {
    entries[turn] = Piece<T>::load_if(chosen[turn] < BUCKETS, table + u32(chosen[turn]) * C + column);
  }
#pragma unroll
  for (int turn = 0; turn < BATCH; ++turn) {
    const i64 row = first + turn * BLOCK_ROWS;
    if (row < rows) Piece<T>::of([&](int at) { return entries[turn][at] + shift[at]; }).store(y + row * C + column);
  }
}
