// The whole backward of u = LN(x), g = u w^T in one pass, from the gradient of g in groups of WIDTH channels:
//
//   grad_w = grad_g^T u;  grad_x = residual + the norm's backward of grad_g w
//
// With GATED, y = (sigmoid(g) * o) w_o^T. The groups then hold o, whose gradient is laid out alike; grad_g is made here
// from grad_y, and so is grad_w_o.
//
// A persistent block takes 64 rows at a time through a ring of stages. Products are transposed, so that a warpgroup
// keeps the weights' gradients for its own tiles of 64 channels. Blocks leave their sums in parts.
#include "device/gemm/epilogue.cuh"
#include "device/ptx/barrier.cuh"
#include "device/row_grid.cuh"
#include "msa/project_groups_backward/row_norms.cuh"

/// Turns a tile of o into the gate's gradient, 32 rows at a time.
WARPKILN_INLINE void undo_gate(Sums<64>& grad_w, Sums<64>& grad_w_o, Stage stage, int tile) {
  const int warp_row = threadIdx.x / 32 % 4 * 16;
#pragma unroll(WGMMA ? 2 : 1)
  for (int row = 0; row < 64; row += 32) {
    const Square u = from_row(normed_tile(), row);
    const Square grad_y = from_row(stage.beside(), row);
    const Square own = from_row(stage.groups(tile), row);
    Fragment o[2];
#pragma unroll
    for (int step = 0; step < 2; ++step) load_fragment<true>(o[step], own, warp_row, step);
    Sums<32> gates;
    Sums<32> grads;
    Product::start_from_tile<4, false>(gates, weights_of(tile), u, false);
    Product::start_from_tile<4, false>(grads, out_weights_of(tile), grad_y, false);
    Product::finish(gates, grads);

    Sums<32> grad_o;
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
  }
  Product::finish(grad_w, grad_w_o);
}

/// grad_u = grad_g w, each warpgroup making some of the rows.
template <class Meanwhile>
WARPKILN_INLINE void undo_projection(Stage stage, int warpgroup, Meanwhile meanwhile) {
  constexpr int kRows = 64 / WARPGROUPS;
  Sums<kRows> sums;
#pragma unroll
  for (int tile = 0; tile < TILES; ++tile)
    Product::start_from_tile<4, true>(sums, weights_of(tile), from_row(stage.groups(tile), warpgroup * kRows),
                                      tile > 0);
  meanwhile();
  Product::finish(sums);
  stage_output<true>(normed_tile(), sums, threadIdx.x / 32 % 4 * 16, warpgroup * kRows);
}

/// A tile of a weight's gradient, into a matrix [N, C] or its transpose.
template <bool TRANSPOSED>
WARPKILN_INLINE void store_part(float* matrix, const Sums<64>& sums, int tile) {
#pragma unroll
  for (int at = 0; at < 32; at += 2) {
    const int channel = 64 * tile + threadIdx.x / 32 % 4 * 16 + lane_id() / 4 + at / 2 % 2 * 8;
    const int column = at / 4 * 8 + lane_id() % 4 * 2;
    if (channel >= N || column >= C) continue;
    if constexpr (TRANSPOSED) {
      matrix[column * N + channel] = sums[at];
      matrix[(column + 1) * N + channel] = sums[at + 1];
    } else {
      *reinterpret_cast<float2*>(matrix + channel * C + column) = {sums[at], sums[at + 1]};
    }
  }
}

/// Adds up the threads' sums for the norm's weight and bias, where the first stage was.
WARPKILN_INLINE void store_norm_part(float* part, const float (&sums)[2][8]) {
  auto& table = shared_at<float[kPassRows][2][64]>(Stage(0).x.address);
  __syncthreads();
#pragma unroll
  for (int at = 0; at < 16; ++at) table[threadIdx.x / 8][at / 8][own_column() + at % 8] = sums[at / 8][at % 8];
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
  const int warpgroup = warp_id() / 4;
  const u32 column = own_column();
  const u32 turns = ceil_div(ceil_div(rows, 64) - blockIdx.x, gridDim.x);
  const auto find_places = [&](u32 turn) {
    if (threadIdx.x >= 64) return;
    const GridPlace place =
        RowGrid{rows, outer, inner, outer, inner}.at((blockIdx.x + turn * gridDim.x) * 64 + threadIdx.x);
    place_of(turn, threadIdx.x) = {
        place.exists ? place.offset({x_batch_stride, x_outer_stride, x_inner_stride}) : RowPlace::kAbsent,
        place.offset({y_batch_stride, y_outer_stride, y_inner_stride})};
  };
  const auto in_groups = [&](RowPlace place, int tile) {
    return place.in_groups + own_column(tile) / WIDTH * y_group_stride + own_column(tile) % WIDTH;
  };
  const auto start_loading = [&](u32 turn) {
    const Stage stage(turn);
#pragma unroll
    for (int pass = 0; pass < kPasses && turn < turns; ++pass) {
      const u32 row = own_row(pass);
      const RowPlace place = place_of(turn, row);
      const int bytes = place.exists() && column < C ? 16 : 0;
      const i64 in_x = bytes > 0 ? place.in_x + column : 0;
      copy_async(stage.x.at(row, column), x + in_x, bytes);
      if constexpr (GATED || RESIDUAL) copy_async(stage.beside().at(row, column), beside + in_x, bytes);
#pragma unroll
      for (int tile = 0; tile < TILES; ++tile) {
        copy_async(stage.groups(tile).at(row, column), y + in_groups(place, tile),
                   place.exists() && own_column(tile) < N ? 16 : 0);
      }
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
  for (int turn = 0; turn < STAGES; ++turn) find_places(turn);
  __syncthreads();
#pragma unroll 1
  for (int turn = 0; turn < STAGES - 1; ++turn) start_loading(turn);
  if (const u32 at = threadIdx.x; at < 64) {
    auto& table = shared_at<float[2][64]>(affine_table());
    table[0][at] = norm_weight != nullptr && at < C ? float(norm_weight[at]) : 1.0F;
    table[1][at] = norm_bias != nullptr && at < C ? float(norm_bias[at]) : 0.0F;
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
    const RowNorms norms(turn, eps);
    share_tiles();

#pragma unroll
    for (int own = 0; own < kOwnTiles; ++own) {
      const int tile = own * WARPGROUPS + warpgroup;
      if (TILES % WARPGROUPS != 0 && tile >= TILES) break;
      if constexpr (GATED) {
        undo_gate(grad_w[own], grad_w_o[own], stage, tile);
      } else {
        Product::start_from_tile<4, true, true>(grad_w[own], stage.groups(tile), normed_tile(), true);
      }
    }
    find_places(turn + STAGES);
#pragma unroll
    for (auto& sums : grad_w) Product::finish(sums);
    share_tiles();

    RowPlace places[kPasses];
    Piece<T> pieces[kPasses][TILES];
#pragma unroll
    for (int pass = 0; pass < kPasses * GATED; ++pass) {
      places[pass] = place_of(turn, own_row(pass));
#pragma unroll
      for (int tile = 0; tile < TILES; ++tile) pieces[pass][tile] = piece_at(grad_o_of(tile), own_row(pass));
    }
    undo_projection(stage, warpgroup, [&] {
#pragma unroll
      for (int at = 0; at < kPasses * TILES * GATED; ++at) {
        const RowPlace place = places[at / TILES];
        const int tile = at % TILES;
        pieces[at / TILES][tile].store_if(place.exists() && own_column(tile) < N, grad_o + in_groups(place, tile));
      }
    });
    __syncthreads();
    norms.undo(grad_x, norm_sums);
  }

  float* part = weight_parts + i64{blockIdx.x} * (GATED ? 2 : 1) * N * C;
#pragma unroll
  for (int own = 0; own < kOwnTiles; ++own) {
    store_part<false>(part, grad_w[own], own * WARPGROUPS + warpgroup);
    if constexpr (GATED) store_part<true>(part + N * C, grad_w_o[own], own * WARPGROUPS + warpgroup);
  }
  store_norm_part(norm_parts + blockIdx.x * 2 * C, norm_sums);
}
