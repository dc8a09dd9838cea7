// parts[s, b] = the sum of the rows of slice s that are in bucket b; parts[s, BUCKETS] = the sum of all its rows.
//
// A block takes a strip of columns and a window of buckets. Each thread has sums of its own, so their order is fixed.
#include "common/index_entries.cuh"
#include "device/ptx/shared_memory.cuh"

using namespace warpkiln;

constexpr int kBatch = 32;
constexpr int kBlockRows = THREADS / STRIP;

/// A run of rows, of which a thread has one column. The lanes of a strip share out the reading of their buckets.
struct Batch {
  T values[kBatch];
  u64 buckets[kBatch / STRIP];

  WARPKILN_INLINE Batch(const T* column, const INDEX_T* bucket, i64 bucket_stride, i64 first, i64 rows) {
    const int left = max(0LL, min(rows - first, i64{kBatch}));
#pragma unroll
    for (int turn = 0; turn < kBatch / STRIP; ++turn) {
      buckets[turn] = bucket[min(first + turn * STRIP + threadIdx.x % STRIP, rows - 1) * bucket_stride];
    }
    column += first * C;
    asm volatile("" : "+l"(column));  // Or each load works out its address, behind a branch.
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) values[turn] = turn < left ? column[turn * C] : T{};
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    sum_buckets(u64* report, u32 first_label, float* parts, const T* source, const INDEX_T* bucket, i64 bucket_stride,
                i64 rows) {
  auto& sums = shared_at<float[WINDOW + 1][THREADS]>(shared_base());  // Other windows' rows go to the last.
  for (int place = 0; place <= WINDOW; ++place) sums[place][threadIdx.x] = 0;
  follow_earlier_kernels();
  const int column = blockIdx.y * STRIP + threadIdx.x % STRIP;
  const int first_bucket = blockIdx.z * WINDOW;
  const auto read = [&](i64 first) {
    return Batch(source + min(column, C - 1), bucket, bucket_stride, first + threadIdx.x / STRIP * kBatch, rows);
  };

  float total = 0;
  int bad_row = -1;  // Reported afterwards, since a branch in the loop would hold up its loads.
  const i64 step = gridDim.x * kBatch * kBlockRows;
  Batch next = read(blockIdx.x * kBatch * kBlockRows);
  for (i64 first = blockIdx.x * kBatch * kBlockRows; first < rows; first += step) {
    const Batch batch = next;
    next = read(first + step);
#pragma unroll
    for (int turn = 0; turn < kBatch / STRIP; ++turn) {
      const int row = first + threadIdx.x / STRIP * kBatch + turn * STRIP + threadIdx.x % STRIP;
      bad_row = is_out_of_range(batch.buckets[turn], BUCKETS) ? row : bad_row;
    }
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) {
      const u32 own = min(batch.buckets[turn / STRIP] - first_bucket, u64{WINDOW});
      const float value = batch.values[turn];
      total += value;
      sums[__shfl_sync(~0U, own, turn % STRIP, STRIP)][threadIdx.x] += value;
    }
  }
  if (bad_row >= 0) report_index(report, first_label, IndexFault::range, min(i64{bad_row}, rows - 1));
  sums[WINDOW][threadIdx.x] = total;
  __syncthreads();

  for (int place = threadIdx.x / STRIP; place <= WINDOW && column < C; place += kBlockRows) {
    float sum = 0;
#pragma unroll
    for (int row = 0; row < kBlockRows; ++row) sum += sums[place][row * STRIP + threadIdx.x % STRIP];
    const int row = place < WINDOW ? first_bucket + place : BUCKETS;
    if (place < WINDOW ? row < BUCKETS : blockIdx.z == 0)
      parts[(blockIdx.x * i64{BUCKETS + 1} + row) * C + column] = sum;
  }
}
