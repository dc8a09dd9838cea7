// y = m + (sigmoid(LN(m) g^T) * o) w^T, with the gated channels in registers alone.
//
// o is [batch, head, token, sequence, D], and the others [batch, sequence, token, channel]. Rows are taken in the order
// of o, which is the larger. A persistent block keeps both matrices of weights in shared memory.
#include "device/band/panel.cuh"

using namespace warpkiln;
using Product = Multiplier<T, Precision::native, WGMMA, true>;
using Rows = Band<T, C, PADDED_C>;
using Walk = PanelWalk<PADDED_N, PADDED_N, COLUMNS, WARPGROUPS>;
using UpWeights = Tile<T, COLUMNS, PADDED_C>;
using DownWeights = Tile<T, PADDED_C, COLUMNS>;

inline constexpr int kTiles = PADDED_N / COLUMNS;
inline constexpr int kPieces = 2 * COLUMNS / kGroupColumns<T>;

/// A lane's two rows.
struct OwnRows {
  LaneRowNumbers numbers;
  const T* averages[2];
  i64 head_stride;

  WARPKILN_INLINE OwnRows(const Walk& walk, const RowGrid& grid, u32 row, const T* o)
      : head_stride(i64{grid.outer} * grid.inner * D) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const GridPlace place = walk.place(grid, row, half);
      numbers.of[half] = place.exists ? int((place.batch * grid.inner + place.inner) * grid.outer + place.outer) : -1;
      averages[half] = o + place.offset({H * head_stride, i64{grid.inner} * D, D});
    }
  }

  WARPKILN_INLINE bool has(int half, u32 column) const {
    return numbers.of[half] >= 0 && (H * D == PADDED_N || column < H * D);
  }
  WARPKILN_INLINE const T* average(int half, u32 column) const {
    return averages[half] + column / D * head_stride + column % D;
  }

  WARPKILN_INLINE void prefetch_averages() const {
#pragma unroll
    for (int group = 0; group < PADDED_N / kGroupColumns<T>; group += 2) {
      const int half = lane_id() % 2;
      const u32 column = (group + lane_id() / 2 % 2) * kGroupColumns<T>;
      if (half == 0 ? has(0, column) : has(1, column))
        prefetch_to_l2(half == 0 ? average(0, column) : average(1, column));
    }
  }

  WARPKILN_INLINE void load_averages(Piece<T> (&pieces)[kPieces], int tile) const {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const u32 column = tile * COLUMNS + piece_column<T>(piece / 2);
      pieces[piece] = Piece<T>::load_if(has(piece % 2, column), average(piece % 2, column));
    }
  }
};

WARPKILN_INLINE void gate_and_project(T* y, const T* m, const OwnRows& own, const Rows& normed, UpWeights gate_panel,
                                      DownWeights out_panel) {
  Sums<PADDED_C> results = {};
#pragma unroll 1
  for (int tile = 0; tile < kTiles; ++tile) {
    Piece<T> averages[kPieces];
    own.load_averages(averages, tile);
    Sums<COLUMNS> gates;
    Product::start(gates, normed.steps, gate_panel[tile], false);
    Product::finish(gates);
#pragma unroll
    for (int index = 0; index < COLUMNS / 2; ++index) gates[index] = sigmoid(gates[index]);
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
#pragma unroll
      for (int index = 0; index < Piece<T>::kSize; ++index) {
        gates[sum_index<T>(piece / 2, piece % 2, index)] *= averages[piece][index];
      }
    }
    Fragment gated[COLUMNS / Product::kStepDepth];
    Product::chain(gated, gates);
    Product::start(results, gated, out_panel[tile], true);
    Product::finish(results);
  }
  OutputPieces<T, C, PADDED_C> out{own.numbers, 0};
  if constexpr (RESIDUAL) out.load_residual(m);
  out.store<RESIDUAL>(y, C, results);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gate_heads(T* y, const T* m, const T* o, const T* gate_weights, const T* out_weights, const PARAM_T* norm_weight,
               const PARAM_T* norm_bias, float eps, u32 rows, u32 tokens, u32 sequences) {
  follow_earlier_kernels();
  const Walk walk;
  const RowGrid grid{rows, tokens, sequences, tokens, sequences};
  const UpWeights gate_panel{shared_base()};
  const u32 out_panel = gate_panel[kTiles].address;
  const NormTable table{gate_panel[2 * kTiles].address};

  walk.load_weights(gate_panel, gate_weights);
#pragma unroll 1
  for (int tile = 0; tile < kTiles; ++tile) {
    load_whole_tile_async<THREADS>(DownWeights{out_panel}[tile], out_weights + tile * COLUMNS, PADDED_N, threadIdx.x);
  }
  if constexpr (AFFINE) Rows::fill_table<THREADS>(table, norm_weight, norm_bias);
  walk.wait_for_panel<WGMMA>();

  for (u32 row = walk.first_row; row < rows; row += walk.row_step) {
    const OwnRows own(walk, grid, row, o);
    Rows normed;
    normed.load(m, own.numbers);
    own.prefetch_averages();
    const LaneRowNumbers next = OwnRows(walk, grid, row + walk.row_step, o).numbers;
    prefetch_rows<C>(m, next);
    normed.normalise<NormKind::layer, AFFINE>(table, eps);
    gate_and_project(y, m, own, normed, gate_panel, {out_panel});
  }
}
