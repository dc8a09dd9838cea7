// parts[s, b] = the sum of the rows of slice s that are in bucket b; parts[s, BUCKETS] = the sum of all its rows.
//
// A block takes a strip of columns and a window of buckets. Each thread has sums of its own, so their order is fixed.
#include "device/numeric.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    sum_buckets(float* parts, const T* source, const INDEX_T* bucket, i64 bucket_stride, i64 rows) {
  constexpr int kBlockRows = THREADS / STRIP;
  constexpr int kBatch = 16;
  __shared__ float sums[WINDOW + 1][THREADS];
  for (int place = 0; place < WINDOW; ++place) sums[place][threadIdx.x] = 0;
  follow_earlier_kernels();
  const int column = blockIdx.y * STRIP + threadIdx.x % STRIP;
  const int first_bucket = blockIdx.z * WINDOW;

  float total = 0;
  for (i64 first = blockIdx.x * kBatch * kBlockRows + threadIdx.x / STRIP; first < rows && column < C;
       first += gridDim.x * kBatch * kBlockRows) {
    u64 chosen[kBatch];
    T values[kBatch];
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) {
      const i64 row = min(first + turn * kBlockRows, rows - 1);
      chosen[turn] = bucket[row * bucket_stride];
      values[turn] = source[row * C + column];
    }
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) {
      const float value = first + turn * kBlockRows < rows ? float(values[turn]) : 0.0F;
      total += value;
      if (const u64 place = chosen[turn] - first_bucket; place < WINDOW) sums[place][threadIdx.x] += value;
    }
  }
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
