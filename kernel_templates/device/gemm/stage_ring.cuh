// The ring of stages between the streamed loop's producer and its multipliers.
//
// In a cluster each block loads its share of B for all, so a stage is empty only when every block has let go of it. A
// transposed B of floats is `turned` once it is full, by the warps beside the producer's.
#pragma once

#include "device/gemm/turned_tile.cuh"
#include "device/gemm/warpgroup.cuh"
#include "device/ptx/cluster.cuh"
#include "device/ring_cursor.cuh"

namespace warpkiln {

template <class G, int COLUMNS, int READERS>
constexpr int kGemmStageBytes =
    READERS* G::kInputs* Warpgroup<G, COLUMNS>::A::kBytes + G::kProducts* G::kPlanes* Warpgroup<G, COLUMNS>::B::kBytes;

/// A place in the ring, whose stages `READERS` warpgroups read, each with its own rows of A. Its barriers take 128
/// bytes.
template <class G, int COLUMNS, int READERS, int STAGES, int CLUSTER, int GAP_BYTES = 0>
class RingStage : public RingCursor<STAGES, kGemmStageBytes<G, COLUMNS, READERS>, GAP_BYTES> {
  using Cursor = RingCursor<STAGES, kGemmStageBytes<G, COLUMNS, READERS>, GAP_BYTES>;
  using Group = Warpgroup<G, COLUMNS>;
  using A = typename Group::A;
  using B = typename Group::B;
  using LoadedB = TileB<G, COLUMNS>;
  static constexpr int kSharersOfA = G::kClusterSharesA ? CLUSTER : 1;
  static constexpr int kSharersOfB = CLUSTER / kSharersOfA;
  static constexpr int kTurningWarps = 3;
  static constexpr int kTilesOfA = READERS * G::kInputs;
  static constexpr int kTilesOfB = G::kProducts * G::kPlanes;
  static constexpr int kStageBytes = kGemmStageBytes<G, COLUMNS, READERS>;

 public:
  static constexpr int kRingBytes = STAGES * kStageBytes;
  static constexpr bool kTurnsB = G::kTransposedB != Group::kTransposedB;
  static_assert((2 + kTurnsB) * STAGES * Barrier::kBytes <= 128 && LoadedB::kRows % (8 * kSharersOfB) == 0);
  static_assert(!kTurnsB || G::kPrecision == Precision::tf32);

  using Cursor::empty;
  using Cursor::full;

  /// All threads of the cluster call it.
  WARPKILN_INLINE void set_up() const {
    if (threadIdx.x < STAGES) {
      const Cursor own{threadIdx.x};
      own.init(1, 4 * READERS * CLUSTER);
      if (kTurnsB) own.empty()[STAGES].init(kTurningWarps);
      fence_async_proxy();
    }
    __syncthreads();
    if constexpr (CLUSTER > 1) sync_cluster();
  }

  WARPKILN_INLINE A a(int reader) const { return A{this->stage()}[reader * G::kInputs]; }
  WARPKILN_INLINE B b() const { return {a(READERS).address}; }
  template <class OperandTile>
  static WARPKILN_INLINE OperandTile local(OperandTile tile) {
    return CLUSTER > 1 ? local_tile(tile) : tile;
  }

  WARPKILN_INLINE void wait_until_full() const {
    Cursor::wait_until_full();
    if constexpr (kTurnsB) turned().wait(this->parity);
  }
  /// The whole warp calls it, once its products have read the stage.
  WARPKILN_INLINE void release(bool held = true) const { arrive_in_blocks<CLUSTER>(empty(), held); }

  /// Starts on B alone, for the first `chunks` stages of an empty ring.
  WARPKILN_INLINE void fill_early(const HopperOperands<G>& operands, int chunks, int batch, int column) const {
    RingStage stage = *this;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk, stage.advance()) {
      stage.full().arrive_expecting(kStageBytes);
      stage.load_b(operands, batch, column, chunk * G::kChunkDepth);
    }
  }

  /// With `began_early`, only A is left to load.
  WARPKILN_INLINE void fill(const HopperOperands<G>& operands, int batch, int row, int column, int k,
                            bool began_early = false) const {
    if (!began_early) this->claim(kStageBytes);
#pragma unroll
    for (int tile = 0; tile < kTilesOfA; ++tile) {
      load_operand<G::kTransposedA, kSharersOfA>(a(0)[tile], *operands.a[tile % G::kInputs], batch,
                                                 row + tile / G::kInputs * Group::kPitch, k, full());
    }
    if (!began_early) load_b(operands, batch, column, k);
  }

  /// Each of the turning warps calls it, with its number.
  WARPKILN_INLINE void turn_b(u32 warp) const {
    Cursor::wait_until_full();
#pragma unroll 1
    for (u32 half = warp; half < 2 * kTilesOfB * LoadedB::kBlocks; half += kTurningWarps) {
      turn_half_of_square(b().address + half / 2 * kSquareBytes, half % 2);
    }
    fence_async_proxy();
    __syncwarp();
    turned().arrive_for_warp();
  }

  /// A block may not end while another can still arrive at its barriers.
  WARPKILN_INLINE void drain() {
    for (int left = CLUSTER > 1 ? STAGES : 0; left > 0; --left, this->advance()) this->wait_until_empty();
  }

 private:
  WARPKILN_INLINE void load_b(const HopperOperands<G>& operands, int batch, int column, int k) const {
#pragma unroll
    for (int tile = 0; tile < kTilesOfB; ++tile) {
      const int matrix = batch * G::kPlanes + tile % G::kPlanes;
      load_operand<G::kTransposedB, kSharersOfB>(LoadedB{b().address}[tile], *operands.b[tile / G::kPlanes], matrix,
                                                 column, k, full());
    }
  }

  WARPKILN_INLINE Barrier turned() const { return empty()[STAGES]; }
};

}  // namespace warpkiln
