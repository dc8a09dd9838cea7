// The whole backward of u = LN(x), g = u w^T in one pass, from the gradient of g in groups of WIDTH channels:
//
//   grad_w = grad_g^T u;  grad_x = residual + the norm's backward of grad_g w
//
// With GATED, y = (sigmoid(g) * o) w_o^T. The groups then hold o, whose gradient is laid out alike; grad_g is made here
// from grad_y, and so is grad_w_o.
//
// A persistent block takes 64 rows at a time through a ring of stages. For the norm, eight threads hold the pieces of a
// row that they loaded. Products are transposed, so that a warpgroup keeps the weights' gradients for its own tiles of
// 64 channels. Blocks leave their sums in parts.
#include "device/band/multiplier.cuh"
#include "device/gemm/epilogue.cuh"
#include "device/piece.cuh"
#include "device/ptx/barrier.cuh"
#include "device/row_grid.cuh"

using namespace warpkiln;
using Product = Multiplier<T, Precision::native, WGMMA, true>;
using Square = Tile<T, 64, 64>;
using Steps = Fragment[4];

constexpr int kOwnTiles = ceil_div(TILES, WARPGROUPS);
constexpr int kPassRows = THREADS / 8;

WARPKILN_INLINE Square tile_at(int number) { return Square{shared_base()}[number]; }
WARPKILN_INLINE Square weights_of(int tile) { return tile_at(tile); }
WARPKILN_INLINE Square out_weights_of(int tile) { return tile_at(TILES + tile); }
WARPKILN_INLINE Square grad_o_of(int tile) { return tile_at(2 * TILES + tile); }
/// u, and then its gradient.
WARPKILN_INLINE Square normed_tile() { return tile_at(FIXED_TILES - 1); }
WARPKILN_INLINE Square from_row(Square tile, int row) { return {tile.address + row * Square::kRowBytes}; }
WARPKILN_INLINE Piece<T>& piece_at(Square tile, u32 row) {
  return shared_at<Piece<T>>(tile.at(row, threadIdx.x % 8 * 8));
}
/// The norm's weight, then its bias.
WARPKILN_INLINE float& affine(int at) {
  return shared_at<float>(tile_at(FIXED_TILES + STAGES * STAGE_TILES).address + 4 * at);
}

struct Stage {
  Square x;

  WARPKILN_INLINE explicit Stage(u32 turn) : x(tile_at(FIXED_TILES + turn % STAGES * STAGE_TILES)) {}
  WARPKILN_INLINE Square groups(int tile) const { return x[1 + tile]; }
  /// grad_y with GATED, and else the residual.
  WARPKILN_INLINE Square beside() const { return x[1 + TILES]; }
};

/// Where the rows of the tensors lie.
struct RowLayout {
  RowGrid grid;
  GridStrides x_strides;
  GridStrides group_strides;
  i64 group_stride;

  /// Calls `visit(row, place)` for this thread's rows of a turn.
  template <class Visit>
  WARPKILN_INLINE void for_each_row(u32 turn, Visit visit) const {
    u32 own = threadIdx.x / 8;
    asm volatile("" : "+r"(own));  // Or the rows' addresses are kept in registers through the products.
#pragma unroll
    for (int pass = 0; pass < 64; pass += kPassRows)
      visit(pass + own, grid.at((blockIdx.x + turn * gridDim.x) * 64 + pass + own));
  }

  static WARPKILN_INLINE u32 column(int tile = 0) { return 64 * tile + threadIdx.x % 8 * 8; }
  WARPKILN_INLINE i64 in_x(GridPlace place) const { return place.offset(x_strides) + column(); }
  WARPKILN_INLINE i64 in_groups(GridPlace place, int tile) const {
    return place.offset(group_strides) + column(tile) / WIDTH * group_stride + column(tile) % WIDTH;
  }
};

/// This thread's piece of a row with mean 0 and variance 1. Columns past C are zero.
struct Standardised {
  float of[8];
  float scale;

  template <class Term>
  static WARPKILN_INLINE float mean_of(Term term) {
    float sum = 0;
#pragma unroll
    for (int at = 0; at < 8; ++at) sum += term(at);
    return sum_over_lanes<8>(sum) * (1.0F / C);
  }

  WARPKILN_INLINE Standardised(Piece<T> x, bool exists, float eps) {
    const float mean = mean_of([&](int at) { return x[at]; });
#pragma unroll
    for (int at = 0; at < 8; ++at) of[at] = RowLayout::column() < C ? x[at] - mean : 0.0F;
    const float variance = mean_of([&](int at) { return of[at] * of[at]; });
    scale = exists ? rsqrtf(variance + eps) : 0.0F;
#pragma unroll
    for (float& value : of) value *= scale;
  }
};

/// This warp's 16 rows of a tile, or of its transpose.
template <bool TRANSPOSED, int STEPS>
WARPKILN_INLINE void load_steps(Fragment (&steps)[STEPS], Square tile) {
#pragma unroll
  for (int step = 0; step < STEPS; ++step)
    load_fragment<TRANSPOSED>(steps[step], tile, threadIdx.x / 32 % 4 * 16, step);
}

/// Turns a tile of o into the gate's gradient, 32 rows at a time.
WARPKILN_INLINE void undo_gate(Sums<64>& grad_w, Sums<64>& grad_w_o, Stage stage, int tile) {
  const int warp_row = threadIdx.x / 32 % 4 * 16;
#pragma unroll 1
  for (int row = 0; row < 64; row += 32) {
    const Square u = from_row(normed_tile(), row);
    const Square grad_y = from_row(stage.beside(), row);
    const Square own = from_row(stage.groups(tile), row);
    Steps weights[2];
    Sums<32> gates;
    Sums<32> grads;
    load_steps<false>(weights[0], weights_of(tile));
    load_steps<false>(weights[1], out_weights_of(tile));
    Product::start(gates, weights[0], u, false);
    Product::start(grads, weights[1], grad_y, false);
    Product::finish(gates, grads);

    Fragment o[2];
    Sums<32> grad_o;
    load_steps<true>(o, own);
#pragma unroll
    for (int at = 0; at < 16; ++at) {
      const float2 sides = sigmoid_and_complement(gates[at]);
      grad_o[at] = sides.x * grads[at];
      gates[at] = sides.x * unpack<T>(o[at / 8][at / 2 % 4], at % 2);
      grads[at] *= gates[at] * sides.y;
    }
    __syncwarp();
    stage_output<true>(from_row(grad_o_of(tile), row), grad_o, warp_row, 0);
    stage_output<true>(own, grads, warp_row, 0);
    Fragment gated[2];
    Fragment grad_gates[2];
    Product::chain(gated, gates);
    Product::chain(grad_gates, grads);
    Product::start<true>(grad_w, grad_gates, u, true);
    Product::start<true>(grad_w_o, gated, grad_y, true);
    Product::finish(grad_w, grad_w_o);
  }
}

/// grad_u = grad_g w, each warpgroup making some of the rows.
WARPKILN_INLINE void undo_projection(Stage stage, int warpgroup) {
  constexpr int kRows = 64 / WARPGROUPS;
  Sums<kRows> sums;
  Steps weights[2];
#pragma unroll
  for (int tile = 0; tile < TILES; ++tile) {
    load_steps<true>(weights[tile % 2], weights_of(tile));
    if (tile > 0) Product::finish(sums);
    Product::start(sums, weights[tile % 2], from_row(stage.groups(tile), warpgroup * kRows), tile > 0);
  }
  Product::finish(sums);
  stage_output<true>(normed_tile(), sums, threadIdx.x / 32 % 4 * 16, warpgroup * kRows);
}

/// A tile of a weight's gradient, into a matrix [N, C] or its transpose.
template <bool TRANSPOSED>
WARPKILN_INLINE void store_part(float* matrix, const Sums<64>& sums, int tile) {
#pragma unroll
  for (int at = 0; at < 32; ++at) {
    const int channel = 64 * tile + threadIdx.x / 32 % 4 * 16 + lane_id() / 4 + at / 2 % 2 * 8;
    const int column = at / 4 * 8 + lane_id() % 4 * 2 + at % 2;
    if (channel < N && column < C) matrix[TRANSPOSED ? column * N + channel : channel * C + column] = sums[at];
  }
}

/// Adds up the threads' sums for the norm's weight and bias, where the first stage was.
WARPKILN_INLINE void store_norm_part(float* part, const float (&sums)[2][8]) {
  auto& table = shared_at<float[kPassRows][2][64]>(Stage(0).x.address);
  __syncthreads();
#pragma unroll
  for (int at = 0; at < 16; ++at) table[threadIdx.x / 8][at / 8][RowLayout::column() + at % 8] = sums[at / 8][at % 8];
  __syncthreads();
  if (threadIdx.x >= 2 * C) return;
  float total = 0;
  for (int row = 0; row < kPassRows; ++row) total += table[row][threadIdx.x / C][threadIdx.x % C];
  part[threadIdx.x] = total;
}

WARPKILN_INLINE void share_tiles() {
  if constexpr (WGMMA) fence_async_proxy();
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, LEAST_BLOCKS)
    project_groups_backward(T* grad_x, float* weight_parts, float* norm_parts, T* grad_o, const T* y,
                            i64 y_batch_stride, i64 y_outer_stride, i64 y_inner_stride, i64 y_group_stride, const T* x,
                            i64 x_batch_stride, i64 x_outer_stride, i64 x_inner_stride, const T* beside,
                            const T* weights, const T* out_weights, const PARAM_T* norm_weight,
                            const PARAM_T* norm_bias, float eps, u32 rows, u32 outer, u32 inner) {
  follow_earlier_kernels();
  const RowLayout layout{{rows, outer, inner, outer, inner},
                         {x_batch_stride, x_outer_stride, x_inner_stride},
                         {y_batch_stride, y_outer_stride, y_inner_stride},
                         y_group_stride};
  const int warpgroup = warp_id() / 4;
  const u32 column = RowLayout::column();
  const u32 turns = ceil_div(ceil_div(rows, 64) - blockIdx.x, gridDim.x);
  const auto start_loading = [&](u32 turn) {
    const Stage stage(turn);
    if (turn < turns) {
      layout.for_each_row(turn, [&](u32 row, GridPlace place) {
        const int bytes = place.exists && column < C ? 16 : 0;
        copy_async(stage.x.at(row, column), x + layout.in_x(place), bytes);
        if constexpr (GATED || RESIDUAL) copy_async(stage.beside().at(row, column), beside + layout.in_x(place), bytes);
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
          copy_async(stage.groups(tile).at(row, column), y + layout.in_groups(place, tile),
                     place.exists && RowLayout::column(tile) < N ? 16 : 0);
        }
      });
    }
    commit_async_copies();
  };

#pragma unroll 1
  for (int tile = 0; tile < TILES; ++tile) {
    const auto window = [&](const T* matrix) {
      return Window<const T>{matrix + tile * 64 * 64, 64, N - 64 * tile, 64};
    };
    load_tile_async<THREADS>(weights_of(tile), window(weights), threadIdx.x);
    if constexpr (GATED) load_tile_async<THREADS>(out_weights_of(tile), window(out_weights), threadIdx.x);
  }
#pragma unroll 1
  for (int turn = 0; turn < STAGES - 1; ++turn) start_loading(turn);
  if (const u32 at = threadIdx.x; at < 64) {
    affine(at) = norm_weight != nullptr && at < C ? float(norm_weight[at]) : 1.0F;
    affine(64 + at) = norm_bias != nullptr && at < C ? float(norm_bias[at]) : 0.0F;
  }
  __syncthreads();

  Sums<64> grad_w[kOwnTiles] = {};
  Sums<64> grad_w_o[kOwnTiles] = {};
  float norm_sums[2][8] = {};
#pragma unroll 1
  for (u32 turn = 0; turn < turns; ++turn) {
    const Stage stage(turn);
    start_loading(turn + STAGES - 1);
    wait_async_copies<STAGES - 1>();
    layout.for_each_row(turn, [&](u32 row, GridPlace place) {
      const Standardised plain(piece_at(stage.x, row), place.exists, eps);
      piece_at(normed_tile(), row) =
          Piece<T>::of([&](int at) { return fmaf(plain.of[at], affine(column + at), affine(64 + column + at)); });
    });
    share_tiles();

#pragma unroll
    for (int own = 0; own < kOwnTiles; ++own) {
      const int tile = own * WARPGROUPS + warpgroup;
      if (TILES % WARPGROUPS != 0 && tile >= TILES) break;
      if constexpr (GATED) {
        undo_gate(grad_w[own], grad_w_o[own], stage, tile);
      } else {
        Steps grads;
        load_steps<true>(grads, stage.groups(tile));
        Product::start<true>(grad_w[own], grads, normed_tile(), true);
        Product::finish(grad_w[own]);
      }
    }
    share_tiles();

    if constexpr (GATED) {
      layout.for_each_row(turn, [&](u32 row, GridPlace place) {
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
          const Piece<T> piece = piece_at(grad_o_of(tile), row);
          if (place.exists && RowLayout::column(tile) < N) piece.store(grad_o + layout.in_groups(place, tile));
        }
      });
    }
    undo_projection(stage, warpgroup);
    __syncthreads();

    layout.for_each_row(turn, [&](u32 row, GridPlace place) {
      const Standardised plain(piece_at(stage.x, row), place.exists, eps);
      const Piece<T> grad_u = piece_at(normed_tile(), row);
      const Piece<T> residual = RESIDUAL ? piece_at(stage.beside(), row) : Piece<T>{};
      float scaled[8];
#pragma unroll
      for (int at = 0; at < 8; ++at) {
        norm_sums[0][at] += grad_u[at] * plain.of[at];
        norm_sums[1][at] += grad_u[at];
        scaled[at] = grad_u[at] * affine(column + at);
      }
      const float mean = Standardised::mean_of([&](int at) { return scaled[at]; });
      const float along = Standardised::mean_of([&](int at) { return scaled[at] * plain.of[at]; });
      const auto result =
          Piece<T>::of([&](int at) { return residual[at] + plain.scale * (scaled[at] - mean - plain.of[at] * along); });
      if (grad_x != nullptr && place.exists && column < C) result.store(grad_x + layout.in_x(place));
    });
  }

  float* part = weight_parts + i64{blockIdx.x} * (GATED ? 2 : 1) * N * C;
#pragma unroll
  for (int own = 0; own < kOwnTiles; ++own) {
    store_part<false>(part, grad_w[own], own * WARPGROUPS + warpgroup);
    if constexpr (GATED) store_part<true>(part + N * C, grad_w_o[own], own * WARPGROUPS + warpgroup);
  }
  store_norm_part(norm_parts + blockIdx.x * 2 * C, norm_sums);
}
