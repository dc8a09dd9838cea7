// y = table[bucket] + bias. A thread takes 16 bytes of each of BATCH rows. A SMALL table goes into shared memory while
// the buckets are read, which saves a trip to L2; any other is found in L1. It gets a sixth of that memory, so that
// blocks which start early spread over the SMs.
#include "common/index_entries.cuh"
#include "device/piece.cuh"
#include "device/ptx/shared_memory.cuh"

using namespace warpkiln;

/// Or the first blocks would wait for memory twice in a row.
WARPKILN_INLINE void prefetch_inputs(const INDEX_T* bucket, i64 bucket_stride, const T* table, const T* bias,
                                     i64 rows) {
  constexpr int kLine = 128 / sizeof(T);
  if (const u64 line = u64{blockIdx.x} * THREADS + threadIdx.x; line * kLine < BUCKETS * C) {
    prefetch_to_l2(table + line * kLine);
    if (bias != nullptr && line * kLine < C) prefetch_to_l2(bias + line * kLine);
  }
  for (u32 own = 4 * threadIdx.x; own < BATCH * BLOCK_ROWS; own += 4 * THREADS) {
    prefetch_to_l2(bucket + min(i64{blockIdx.x} * BATCH * BLOCK_ROWS + own, rows - 1) * bucket_stride);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    look_up_rows(u64* report, u32 first_label, T* y, const INDEX_T* bucket, i64 bucket_stride, const T* table,
                 const T* bias, i64 rows) {
  const int column = threadIdx.x % PIECES * Piece<T>::kSize;
  const i64 first = i64{blockIdx.x} * BATCH * BLOCK_ROWS + threadIdx.x / PIECES;
  prefetch_inputs(bucket, bucket_stride, table, bias, rows);
  follow_earlier_kernels();
  for (u32 piece = threadIdx.x; SMALL && piece < BUCKETS * PIECES; piece += THREADS) {
    copy_async(shared_base() + 16 * piece, table + piece * Piece<T>::kSize, 16);
  }
  u64 chosen[BATCH];
#pragma unroll
  for (int turn = 0; turn < BATCH; ++turn) {
    chosen[turn] = bucket[min(first + turn * BLOCK_ROWS, rows - 1) * bucket_stride];
  }
  const auto shift = Piece<T>::load_if(bias != nullptr, bias + column);
  if constexpr (SMALL) {
    commit_async_copies();
    wait_async_copies<0>();
    __syncthreads();
    table = &shared_at<T>(shared_base());
  }
  Piece<T> entries[BATCH];
#pragma unroll
  for (int turn = 0; turn < BATCH; ++turn) {
    if (is_out_of_range(chosen[turn], BUCKETS))
      report_index(report, first_label, IndexFault::range, min(first + turn * BLOCK_ROWS, rows - 1));
    entries[turn] = Piece<T>::load_if(chosen[turn] < BUCKETS, table + u32(chosen[turn]) * C + column);
  }
#pragma unroll
  for (int turn = 0; turn < BATCH; ++turn) {
    const i64 row = first + turn * BLOCK_ROWS;
    if (row < rows) Piece<T>::of([&](int at) { return entries[turn][at] + shift[at]; }).store(y + row * C + column);
  }
}
