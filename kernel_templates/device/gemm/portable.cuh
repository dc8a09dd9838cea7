// The GEMM main loop for sm_80 and later.
//
// A block makes one output tile; blockIdx.x runs along the columns first, so that neighbours share rows of A in L2, and
// y and z count the batch. All threads copy chunks of A and B into a ring of stages with cp.async, STAGES - 1 ahead of
// the one being multiplied, with one block-wide barrier a chunk. The finished tile reuses the ring on its way out.
#pragma once

#include "device/gemm/epilogue.cuh"
#include "device/gemm/epilogue_operands.cuh"
#include "device/gemm/warp_multiply_fma.cuh"

namespace warpkiln {

template <class G>
struct PortableOperands {
  Matrices<const typename G::Element> a[G::kInputs];
  Matrices<const typename G::Element> b[G::kProducts];
  Matrices<typename G::Output> out[kOutputTensors<G>];
};

template <class G, int BLOCK_ROWS, int BLOCK_COLUMNS, int WARP_ROWS, int WARP_COLUMNS, int STAGES>
class PortableGemm {
  using A = TileA<G, BLOCK_ROWS>;
  using B = TileB<G, BLOCK_COLUMNS>;
  using Out = TileOut<G, BLOCK_ROWS, BLOCK_COLUMNS>;
  static constexpr int kWarpsAcross = BLOCK_COLUMNS / WARP_COLUMNS;
  static constexpr int kBands = WARP_ROWS / 16;
  static constexpr int kStageBytes = G::kInputs * A::kBytes + G::kProducts * G::kPlanes * B::kBytes;

  static WARPKILN_INLINE A a_tiles(int chunk) { return {shared_base() + u32(chunk) % STAGES * kStageBytes}; }
  static WARPKILN_INLINE B b_tiles(int chunk) { return {a_tiles(chunk)[G::kInputs].address}; }

 public:
  static constexpr int kThreads = 32 * (BLOCK_ROWS / WARP_ROWS) * kWarpsAcross;

  /// A depth of few chunks does not fill the ring.
  static __device__ constexpr int shared_bytes(int depth) {
    const int chunks = ceil_div(depth, G::kChunkDepth);
    const int ring = (chunks < STAGES ? chunks : STAGES) * kStageBytes;
    return ring > G::kOutputs * Out::kBytes ? ring : G::kOutputs * Out::kBytes;
  }

  template <class Prologue, class Epilogue>
  static WARPKILN_INLINE void run(GemmSize size, const PortableOperands<G>& operands, const Prologue& prologue,
                                  const Epilogue& epilogue) {
    const int batch = blockIdx.z * gridDim.y + blockIdx.y;
    if (batch >= size.batch) return;
    const u32 tiles_across = ceil_div(size.columns, BLOCK_COLUMNS);
    const int row = blockIdx.x / tiles_across * kRowPitch<G, BLOCK_ROWS>;
    const int column = blockIdx.x % tiles_across * BLOCK_COLUMNS;
    const int warp_row = threadIdx.x / 32 / kWarpsAcross * WARP_ROWS;
    const int warp_column = threadIdx.x / 32 % kWarpsAcross * WARP_COLUMNS;
    const DepthRange<G> range(size, batch);
    const int chunks = ceil_div(range.end - range.begin, G::kChunkDepth);

    const auto start_loading = [&](int chunk) {
      const int k = range.begin + chunk * G::kChunkDepth;
#pragma unroll
      for (int input = 0; input < G::kInputs && chunk < chunks; ++input) {
        const auto from =
            oriented_window<G::kTransposedA>(operands.a[input], range.batch, row, k, size.rows, size.depth);
        load_tile_async<kThreads>(a_tiles(chunk)[input], from, threadIdx.x);
      }
#pragma unroll
      for (int tile = 0; tile < G::kProducts * G::kPlanes && chunk < chunks; ++tile) {
        const auto from = oriented_window<G::kTransposedB>(operands.b[tile / G::kPlanes],
                                                           range.batch * G::kPlanes + tile % G::kPlanes, column, k,
                                                           size.columns, size.depth);
        load_tile_async<kThreads>(b_tiles(chunk)[tile], from, threadIdx.x);
      }
      commit_async_copies();
    };
#pragma unroll
    for (int chunk = 0; chunk < STAGES - 1; ++chunk) start_loading(chunk);

    LaneRows<Prologue> prologue_rows[kBands];
    LaneRows<Epilogue> epilogue_rows[kBands];
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      prologue_rows[band] = {prologue, batch, row + warp_row + 16 * band, size.rows};
      epilogue_rows[band] = {epilogue, batch, row + warp_row + 16 * band, size.rows};
    }

    Sums<WARP_COLUMNS> sums[kBands][G::kProducts] = {};
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      wait_async_copies<STAGES - 2>();
      __syncthreads();
      start_loading(chunk + STAGES - 1);
      const WarpChunk at{warp_row, warp_column, range.begin + chunk * G::kChunkDepth, size.depth};
      if constexpr (G::kPrecision == Precision::ieee) {
        multiply_with_fma<G>(sums, a_tiles(chunk), b_tiles(chunk), at, prologue, prologue_rows);
      } else {
        multiply_with_mma<G>(sums, a_tiles(chunk), b_tiles(chunk), at, prologue, prologue_rows);
      }
    }

    __syncthreads();
    const Out out{shared_base()};
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      EpilogueOperands<G, WARP_COLUMNS> fetched(column + warp_column, size.columns);
#pragma unroll
      for (int operand = 0; operand < G::kOperands; ++operand) {
        fetched.template fetch<WARP_COLUMNS>(epilogue, epilogue_rows[band], operand, 0);
      }
      Sums<WARP_COLUMNS> values[kEpilogueValues<G>];
      fetched.join(values, sums[band], 0);
      apply_epilogue<G>(values, epilogue, epilogue_rows[band], column + warp_column, size.columns);
      stage_results<G>(out, values, warp_row + 16 * band, warp_column);
    }
    __syncthreads();
    store_results<G, kThreads>(operands.out, out, size, batch, row, column, threadIdx.x);
  }
};

}  // namespace warpkiln
