// out[s, c] = the sum of source[r, c] over the rows r of slice s, in fp32 and always in the same order, for up to six
// matrices, whose blocks follow each other.
//
// Columns go in runs of WIDTH. With FEW_ROWS, a thread sums RUNS of them alone. Otherwise, up to 32 threads share out
// the rows of one run, so that each asks for all of its own at once, in one BATCH.
#include "device/launch_order.cuh"
#include "device/numeric.cuh"

using namespace warpkiln;

template <class Element>
struct alignas(WIDTH * sizeof(Element) < 16 ? WIDTH * sizeof(Element) : 16) Run {
  Element elements[WIDTH];
};

struct Job {
  OUT_T* out;
  const T* source;
  i64 stride;
  u32 rows;
  u32 columns;

  /// Of the threads that share a run.
  WARPKILN_INLINE u32 log2_down() const { return 32 - __clz(min(31U, (rows - 1) / BATCH)); }
  WARPKILN_INLINE u32 blocks() const {
    const u32 runs = ceil_div(columns, WIDTH);
    return rows <= FEW_ROWS ? ceil_div(runs, RUNS * THREADS) : ceil_div(u64{runs} << log2_down(), THREADS);
  }
  WARPKILN_INLINE u32 first_row(u32 slice) const { return min(rows, slice * ((rows + gridDim.y - 1) / gridDim.y)); }
  WARPKILN_INLINE OUT_T* slice_of_out() const { return out + u64{blockIdx.y} * columns; }
  WARPKILN_INLINE Run<T> load_if(bool exists, u32 row, u32 column) const {
    return exists ? *reinterpret_cast<const Run<T>*>(source + row * stride + column) : Run<T>{};
  }
};

WARPKILN_INLINE void add(Run<float>& sums, Run<T> run) {
#pragma unroll
  for (int index = 0; index < WIDTH; ++index) sums.elements[index] += run.elements[index];
}

WARPKILN_INLINE void sum_alone(const Job& job, u32 block, u32 begin, u32 end) {
  const auto column_of = [&](int run) { return ((block * RUNS + run) * THREADS + threadIdx.x) * WIDTH; };
  Run<float> sums[RUNS] = {};
#pragma unroll 1
  for (u32 row = begin; row < end; row += 2) {
    Run<T> runs[2 * RUNS];
#pragma unroll
    for (int index = 0; index < 2 * RUNS; ++index) {
      const u32 column = column_of(index % RUNS);
      runs[index] = job.load_if(row + index / RUNS < end && column < job.columns, row + index / RUNS, column);
    }
#pragma unroll
    for (int index = 0; index < 2 * RUNS; ++index) add(sums[index % RUNS], runs[index]);
  }
#pragma unroll
  for (int run = 0; run < RUNS && column_of(run) < job.columns; ++run) {
    OUT_T* target = job.slice_of_out() + column_of(run);
    Run<OUT_T> result;
#pragma unroll
    for (int index = 0; index < WIDTH; ++index) result.elements[index] = sums[run].elements[index];
    if (reinterpret_cast<u64>(target) % alignof(Run<OUT_T>) == 0 && column_of(run) + WIDTH <= job.columns) {
      *reinterpret_cast<Run<OUT_T>*>(target) = result;
      continue;
    }
#pragma unroll
    for (int index = 0; index < WIDTH && column_of(run) + index < job.columns; ++index) {
      target[index] = result.elements[index];
    }
  }
}

WARPKILN_INLINE void sum_together(const Job& job, u32 block, u32 begin, u32 end) {
  const u32 down = 1 << job.log2_down();
  const u32 across = THREADS >> job.log2_down();
  const u32 first_column = block * across * WIDTH;
  const u32 column = first_column + (threadIdx.x & (across - 1)) * WIDTH;
  Run<float> sums = {};
#pragma unroll 1
  for (u32 row = begin + threadIdx.x * down / THREADS; row < end && column < job.columns; row += BATCH * down) {
    Run<T> runs[BATCH];
#pragma unroll
    for (int turn = 0; turn < BATCH; ++turn)
      runs[turn] = job.load_if(row + turn * down < end, row + turn * down, column);
#pragma unroll
    for (const Run<T>& run : runs) add(sums, run);
  }
  __shared__ __align__(16) float parts[THREADS * WIDTH];
  reinterpret_cast<Run<float>*>(parts)[threadIdx.x] = sums;
  __syncthreads();

  for (u32 index = threadIdx.x; index < min(across * WIDTH, job.columns - first_column); index += THREADS) {
    float total = 0;
    for (u32 part = 0; part < down; ++part) total += parts[part * across * WIDTH + index];
    job.slice_of_out()[first_column + index] = total;
  }
}

#define WARPKILN_JOB_PARAMETERS(n) OUT_T *out##n, const T *source##n, i64 stride##n, u32 rows##n, u32 columns##n
#define WARPKILN_JOB(n) \
  Job { out##n, source##n, stride##n, rows##n, columns##n }

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(T) == 4 ? 4 : 2)
    sum_rows(WARPKILN_JOB_PARAMETERS(0), WARPKILN_JOB_PARAMETERS(1), WARPKILN_JOB_PARAMETERS(2),
             WARPKILN_JOB_PARAMETERS(3), WARPKILN_JOB_PARAMETERS(4), WARPKILN_JOB_PARAMETERS(5), u32 independent) {
  const Job later[] = {WARPKILN_JOB(1), WARPKILN_JOB(2), WARPKILN_JOB(3), WARPKILN_JOB(4), WARPKILN_JOB(5)};
  Job job = WARPKILN_JOB(0);
  u32 block = blockIdx.x;
#pragma unroll
  for (const Job& next : later) {
    if (block < job.blocks()) break;
    block -= job.blocks();
    job = next;
  }
  const u32 begin = job.first_row(blockIdx.y);
  const u32 end = job.first_row(blockIdx.y + 1);
  const InTurn in_turn(independent);
  job.rows <= FEW_ROWS ? sum_alone(job, block, begin, end) : sum_together(job, block, begin, end);
}
