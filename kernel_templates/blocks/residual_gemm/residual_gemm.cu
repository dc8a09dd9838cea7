// y = x + gate * (a w^T), and then normed = scale * LN(y) + shift as it is stored, with its bound.
//
// A cluster makes whole rows, each block BLOCK_N columns of them. The blocks share the loading of a, and trade each
// row's moments through each other's shared memory, so the norm costs no pass of its own. The weights' rows are in lane
// order. Only `a` may come from the launch just before; everything else is read without waiting for it.
//
// The samples of a token are neighbouring rows of a, so that a warp reads their modulation once. With KEEPS_ORDER they
// are in normed too, which may then be a.
#include "blocks/modulation_rows.cuh"
#include "device/gemm/chunk_products.cuh"
#include "device/gemm/stage_ring.cuh"

using namespace warpkiln;

struct Problem : Gemm<T, Precision::native> {
  using Output = float;
  static constexpr bool kClusterSharesA = true;
};
using Stage = RingStage<Problem, BLOCK_N, WARPGROUPS, STAGES, SHARES_A ? CLUSTER : 1>;
using Group = Warpgroup<Problem, BLOCK_N>;
using Chunk = ChunkProducts<Problem, BLOCK_N, NoPrologue>;

constexpr int kChunks = ceil_div(K, Problem::kChunkDepth);
constexpr int kEarlyChunks = kChunks < STAGES ? kChunks : STAGES;
/// What the epilogue reads is loaded while the products run, as far as there are registers.
constexpr bool kLoadsScaleEarly = BLOCK_N <= (WARPGROUPS < 3 ? 128 : 32);

/// What each block knows of a row, as [row, block] after the ring's barriers.
struct Moments {
  static constexpr int kBytes = BLOCK_M * CLUSTER * sizeof(float4);

  static WARPKILN_INLINE Barrier arrived() { return {shared_base() + Stage::kRingBytes + 128}; }
  static WARPKILN_INLINE u32 at(int row, int block) {
    return shared_base() + Stage::kRingBytes + 256 + (row * CLUSTER + block) * sizeof(float4);
  }
};

/// A lane's share of a tile of x that is too wide for the registers. It waits in the stages that the last products
/// leave free, which the ring needs until then.
struct ParkedStream {
  static constexpr int kPieceBytes = 2 * BLOCK_M * sizeof(float4);  // One for each thread.
  static constexpr int kInStage = Stage::kRingBytes / STAGES / kPieceBytes;
  /// How many chunks are done when it can be loaded.
  static constexpr int kFrom = kChunks - STAGES + ceil_div(BLOCK_N / 8, kInStage);

  static WARPKILN_INLINE u32 at(int group, int half, int piece) {
    const int part = 4 * group + 2 * half + piece;
    return shared_base() + (kChunks + part / kInStage) % STAGES * (Stage::kRingBytes / STAGES) +
           part % kInStage * kPieceBytes + threadIdx.x * sizeof(float4);
  }
  WARPKILN_INLINE void load(const float* matrix, u32 stride, const u32 (&rows)[2], GroupLayout layout) {
#pragma unroll
    for (int part = 0; part < BLOCK_N / 8; ++part) {
      const int half = part / 2 % 2;
      const float* const row = as_base(matrix + u64{rows[half]} * stride + layout.first() + part % 2 * layout.apart());
      copy_async(at(part / 4, half, part % 2), row + part / 4 * 32, sizeof(float4));
    }
    commit_async_copies();
  }
  WARPKILN_INLINE float operator[](int index) const {
    const float4 four = shared_at<float4>(at(index / 16, index / 2 % 2, index % 16 / 8));
    return index % 8 < 4 ? (index % 2 == 0 ? four.x : four.y) : (index % 2 == 0 ? four.z : four.w);
  }
};
static_assert(Stage::kRingBytes + 256 + Moments::kBytes == SHARED_BYTES, "the manifest disagrees with the kernel");

WARPKILN_INLINE void produce(Stage stage, const HopperOperands<Problem>& operands, int row, int column) {
  stage.fill_early(operands, kEarlyChunks, 0, column);
  follow_earlier_kernels();
#pragma unroll 1
  for (int chunk = 0; chunk < kChunks; ++chunk, stage.advance())
    stage.fill(operands, 0, row, column, chunk * Problem::kChunkDepth, chunk < kEarlyChunks);
}

/// `park` is called once all warpgroups are done with the stages that `ParkedStream` needs.
template <class Park>
WARPKILN_INLINE void multiply(Group::Products& sums, Stage stage, int reader, Park park) {
  Stage held = stage;
  int chunk = 0;
  const auto start_until = [&](int end) {
#pragma unroll 1
    for (; chunk < end; ++chunk, stage.advance()) {
      stage.wait_until_full();
      Chunk::start_in_place(sums, local_tile(stage.a(reader)), local_tile(stage.b()));
      wgmma_wait<1>();
      // A stage that is not filled again is kept, so that no arrival can reach a block that has ended.
      held.release(chunk > 0 && chunk - 1 + STAGES < kChunks);
      held = stage;
    }
  };
  if constexpr (PARKS_X) {
    start_until(min(ParkedStream::kFrom + 1, kChunks));
    if (ParkedStream::kFrom >= kChunks) wgmma_wait();
    sync_group<BLOCK_M * 2>(1);
    park();
  }
  start_until(kChunks);
  wgmma_wait();
  pin_registers(sums[0]);
}

/// Joins the blocks' moments of a row by Chan's formula. Returns the row's mean.
WARPKILN_INLINE float join_moments(RowNorm<C>& norm, int row, float range, float eps) {
  constexpr int kOwn = ceil_div(CLUSTER, 4);
  const auto exists = [](int turn) { return 4 * turn + lane_id() % 4 < CLUSTER; };
  float4 parts[kOwn];
  float mean = 0;
#pragma unroll
  for (int turn = 0; turn < kOwn; ++turn) {
    parts[turn] = exists(turn) ? shared_at<float4>(Moments::at(row, 4 * turn + lane_id() % 4)) : float4{};
    mean += parts[turn].x;
  }
  mean = quad_sum(mean) / CLUSTER;
  float squares = 0;
  float shift_squares = 0;
#pragma unroll
  for (int turn = 0; turn < kOwn; ++turn) {
    const float offset = exists(turn) ? parts[turn].x - mean : 0.0F;
    squares += fmaf(BLOCK_N * offset, offset, parts[turn].y);
    shift_squares += parts[turn].z;
  }
  norm = {quad_sum(squares), quad_sum(shift_squares), range, eps};
  return mean;
}

/// A lane's two rows in each tensor. They are worked out wherever they are needed, to spare registers.
struct OwnRows {
  int upper;  // In the block.
  bool exists[2];
  u32 of_a[2];
  u32 shared[2];
  u32 of_stream[2];

  WARPKILN_INLINE OwnRows(u32 rows, Samples samples) : upper(threadIdx.x / 32 * 16 + lane_id() / 4) {
    if constexpr (PARKS_X) asm volatile("" : "+r"(upper));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 row = blockIdx.x / CLUSTER * BLOCK_M + upper + 8 * half;
      exists[half] = row < rows;
      of_a[half] = min(row, rows - 1);
      shared[half] = of_a[half] / samples.count;
      of_stream[half] = samples.row_of(shared[half], of_a[half] % samples.count);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    residual_gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap w, float* y, T* normed,
                  float* bounds, const float* a_bounds, const float* x, const float* factors,
                  WARPKILN_MODULATION_PARAMETERS, u32 rows, u32 x_is_interleaved, u32 y_is_interleaved,
                  const char* ahead, i64 ahead_bytes) {
  const Group group;
  const Stage first{};
  const int rank = blockIdx.x % CLUSTER;
  const int first_row = blockIdx.x / CLUSTER * BLOCK_M;
  const int column = rank * BLOCK_N;
  if (threadIdx.x == THREADS - 1) {
    prefetch_map(a);
    prefetch_map(w);
    Moments::arrived().init(1);
    Moments::arrived().arrive_expecting(Moments::kBytes);
  }
  first.set_up();
  if constexpr (!SHARES_A) sync_cluster();

  if (group.index == WARPGROUPS) {
    if constexpr (WARPGROUPS > 1) lower_register_limit<32>();
    if (group.warp_row == 0 && elect_one_lane()) produce(first, {{&a}, {&w}}, first_row, column);
    if (group.warp_row == 16) {
      follow_earlier_kernels();
      share_prefetch(ahead, ahead_bytes);
    }
    return;
  }
  if constexpr (WARPGROUPS > 1) raise_register_limit<WARPGROUPS == 3 ? 160 : 232>();

  const OwnRows early(rows, {samples, length});
  Either<PARKS_X, ParkedStream, LaneMatrix<float, BLOCK_N>> stream;
  LaneMatrix<T, BLOCK_N> gate;
  LaneMatrix<T, BLOCK_N> scale;
  LaneMatrix<T, BLOCK_N> shift;
  const float unit = __ldcg(range);
  const float of_rows[2] = {POWER > 0 ? power<POWER>(__ldcg(a_bounds + early.of_a[0])) : 1.0F,
                            POWER > 0 ? power<POWER>(__ldcg(a_bounds + early.of_a[1])) : 1.0F};
  const auto load_stream = [&] {
    stream.load(x + column, C, OwnRows(rows, {samples, length}).of_stream, {x_is_interleaved != 0});
  };
  if constexpr (PARKS_X) {
#pragma unroll
    for (const u32 row : early.of_stream) prefetch_row<BLOCK_N>(x + column + u64{row} * C);
  } else {
    load_stream();
  }
  gate.load(gates + column, gate_stride, early.shared);
  shift.load(shifts + column, norm_stride, early.shared);
  if constexpr (kLoadsScaleEarly) {
    scale.load(scales + column, norm_stride, early.shared);
  } else {
#pragma unroll
    for (const u32 row : early.shared) prefetch_row<BLOCK_N>(scales + column + u64{row} * norm_stride);
  }
  Group::Products products = {};
  pin_registers(products[0]);
  follow_earlier_kernels();
  if (lane_id() < BLOCK_N / 32) prefetch_to_l1(factors + column + 32 * lane_id());
  multiply(products, first, group.index, load_stream);

  if constexpr (PARKS_X) wait_async_copies<0>();
  Sums<BLOCK_N>& sums = products[0];
#pragma unroll
  for (int part = 0; part < BLOCK_N / 32; ++part) {
    const int first_column = column + 32 * part;
    const Eight<float> of_columns =
        *reinterpret_cast<const Eight<float>*>(factors + first_column + 8 * (lane_id() % 4));
#pragma unroll
    for (int index = 16 * part; index < 16 * part + 16; ++index) {
      const float factor = of_columns[index % 16 / 4 * 2 + index % 2] * of_rows[index / 2 % 2];
      sums[index] = fmaf(sums[index] * factor, gate[index], stream[index]);
    }
  }

  const OwnRows own(rows, {samples, length});
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float mean = sum_in_row<BLOCK_N>(half, [&](int index) { return sums[index]; }) / BLOCK_N;
    const float4 moments{
        mean, sum_in_row<BLOCK_N>(half, [&](int index) { return (sums[index] - mean) * (sums[index] - mean); }),
        sum_in_row<BLOCK_N>(half, [&](int index) { return shift[index] * shift[index]; }), 0};
#pragma unroll
    for (int first_block = 0; first_block < CLUSTER; first_block += 4) {
      const int block = first_block + lane_id() % 4;
      if (block < CLUSTER) send_to_block(block, Moments::at(own.upper + 8 * half, rank), moments, Moments::arrived());
    }
  }
  if constexpr (!kLoadsScaleEarly) scale.load(scales + column, norm_stride, own.shared);
  LaneMatrix<float, BLOCK_N>::store(y + column, C, own.of_stream, own.exists, [&](int index) { return sums[index]; },
                                    {y_is_interleaved != 0});

  const u32(&of_normed)[2] = KEEPS_ORDER ? own.of_a : own.of_stream;
  Moments::arrived().wait(0);
  RowNorm<C> norms[2];
  float means[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    means[half] = join_moments(norms[half], own.upper + 8 * half, unit, eps);
    if (rank == 0 && own.exists[half]) bounds[of_normed[half]] = norms[half].bound;
  }
  LaneMatrix<T, BLOCK_N>::store(normed + column, C, of_normed, own.exists, [&](int index) {
    return norms[index / 2 % 2].stored(sums[index] - means[index / 2 % 2], scale[index], shift[index]);
  });
}
