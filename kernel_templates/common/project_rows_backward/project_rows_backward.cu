// The whole backward of y = h w^T in one pass, where h is LN(x), or with GATED sigmoid(gate) * x:
//
//   grad_w = grad_y^T h;  grad_h = grad_y w, and from that the gradients of x and of the gate or the norm
//
// A persistent block takes rows through a ring of stages, and each thread works on the pieces that it loaded. Products
// are transposed, so that a warp keeps the weights and their gradient for 16 channels of h in registers. A block's row
// of `parts` holds its grad_w, and then its sums for the norm's weight and bias.
#include "device/band/multiplier.cuh"
#include "device/gemm/epilogue.cuh"
#include "device/ptx/barrier.cuh"
#include "device/row_slab.cuh"

using namespace warpkiln;

constexpr int kWidth = 128;
constexpr int kRows = 128 / sizeof(T);
constexpr int kLanes = kWidth / Piece<T>::kSize;
constexpr int kRowSteps = 4;

// The manifest lists the precisions in the order of the enumeration. `wgmma` cannot take floats transposed.
using ToInput = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using ToWeights = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA && sizeof(T) == 2, true>;
using Slab = RowSlab<T, K, kLanes, kRows, THREADS, true, true>;
using Values = Piece<T>;
using RowTile = Tile<T, kRows, kWidth>;
using OwnWeights = Fragment[kWidth / ToInput::kStepDepth];

WARPKILN_INLINE int own_column() { return Slab::channel_of(0); }
WARPKILN_INLINE int warp_channel() { return threadIdx.x / 32 * 16; }
WARPKILN_INLINE Values& piece_of(RowTile tile, int pass) {
  return shared_at<Values>(tile.at(Slab::row_of(pass), own_column()));
}
/// h, and then its gradient.
WARPKILN_INLINE RowTile hidden_tile() { return {shared_base()}; }

struct Stage {
  RowTile grad_y;
  u32 first_row;

  WARPKILN_INLINE explicit Stage(u32 turn)
      : grad_y(hidden_tile()[1 + turn % STAGES * STAGE_TILES]), first_row((blockIdx.x + turn * gridDim.x) * kRows) {}
  WARPKILN_INLINE RowTile x() const { return grad_y[1]; }
  WARPKILN_INLINE RowTile gate() const { return grad_y[2]; }
  WARPKILN_INLINE u32 row(int pass) const { return first_row + Slab::row_of(pass); }
};

/// What only one kind of input needs.
struct InputArguments {
  T* grad_gate;
  i64 grad_gate_stride;
  const PARAM_T* norm_weight;
  const PARAM_T* norm_bias;
  float eps;
};

struct GatedInput : InputArguments {
  WARPKILN_INLINE explicit GatedInput(const InputArguments& arguments) : InputArguments(arguments) {}

  WARPKILN_INLINE Values make(Stage stage, int pass, bool /*exists*/) const {
    const Values x = piece_of(stage.x(), pass);
    const Values gate = piece_of(stage.gate(), pass);
    return Values::of([&](int at) { return sigmoid(gate[at]) * x[at]; });
  }

  /// Returns the gradient of x.
  WARPKILN_INLINE Values undo(Stage stage, int pass, bool exists, Values grad_h) const {
    const Values x = piece_of(stage.x(), pass);
    const Values gate = piece_of(stage.gate(), pass);
    float through[Values::kSize];
    const auto of_gate = Values::of([&](int at) {
      const float2 sides = sigmoid_and_complement(gate[at]);
      through[at] = grad_h[at] * sides.x;
      return through[at] * x[at] * sides.y;
    });
    if (grad_gate != nullptr && exists) of_gate.store(grad_gate + stage.row(pass) * grad_gate_stride + own_column());
    return Values::of([&](int at) { return through[at]; });
  }

  WARPKILN_INLINE void store_sums(float* /*part*/) const {}
};

struct NormedInput : InputArguments {
  Slab::Share gains;
  Slab::Share biases;
  Slab::Share sums[2] = {};
  float2 moments[Slab::kPasses];

  WARPKILN_INLINE explicit NormedInput(const InputArguments& arguments) : InputArguments(arguments) {
#pragma unroll
    for (int at = 0; at < Values::kSize; ++at) {
      gains[at] = norm_weight != nullptr && Slab::holds(0) ? float(norm_weight[own_column() + at]) : 1.0F;
      biases[at] = norm_bias != nullptr && Slab::holds(0) ? float(norm_bias[own_column() + at]) : 0.0F;
    }
  }

  WARPKILN_INLINE Values make(Stage stage, int pass, bool exists) {
    const Values x = piece_of(stage.x(), pass);
    Slab::Share plain;
#pragma unroll
    for (int at = 0; at < Values::kSize; ++at) plain[at] = x[at];
    moments[pass] = Slab::normalise<true>(plain, exists ? eps : 1.0F);
    return Values::of([&](int at) { return fmaf(plain[at], gains[at], biases[at]); });
  }

  WARPKILN_INLINE Values undo(Stage stage, int pass, bool /*exists*/, Values grad_h) {
    const Values x = piece_of(stage.x(), pass);
    Slab::Share plain;
    Slab::Share scaled;
#pragma unroll
    for (int at = 0; at < Values::kSize; ++at) {
      plain[at] = (x[at] - moments[pass].x) * moments[pass].y;
      scaled[at] = grad_h[at] * gains[at];
      sums[0][at] = fmaf(grad_h[at], plain[at], sums[0][at]);
      sums[1][at] += grad_h[at];
    }
    const float mean = Slab::mean_of([&](int at) { return scaled[at]; });
    const float along = Slab::mean_of([&](int at) { return scaled[at] * plain[at]; });
    return Values::of([&](int at) { return moments[pass].y * (scaled[at] - fmaf(plain[at], along, mean)); });
  }

  /// Adds up the threads' sums in the tile of h.
  WARPKILN_INLINE void store_sums(float* part) const {
    auto& table = shared_at<float[THREADS / kLanes][2][kWidth]>(hidden_tile().address);
    __syncthreads();
#pragma unroll
    for (int at = 0; at < 2 * Values::kSize; ++at) {
      table[Slab::row_of(0)][at % 2][own_column() + at / 2] = sums[at % 2][at / 2];
    }
    __syncthreads();
    if (threadIdx.x >= 2 * K) return;
    float total = 0;
    for (const auto& row : table) total += row[threadIdx.x / K][threadIdx.x % K];
    part[threadIdx.x] = total;
  }
};

WARPKILN_INLINE void load_transposed(OwnWeights& steps, const PARAM_T* weights, i64 row_stride, i64 column_stride) {
#pragma unroll
  for (int step = 0; step < kWidth / ToInput::kStepDepth; ++step) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const int row = step * ToInput::kStepDepth + depth_in_step<T>(word);
      const int column = warp_channel() + lane_id() / 4 + word % 2 * 8;
      const auto weight = [&](int next) {
        return row < N && column < K ? float(weights[(row + next) * row_stride + column * column_stride]) : 0.0F;
      };
      steps[step][word] = sizeof(T) == 4 ? __float_as_uint(weight(0)) : pack_pair<T>(weight(0), weight(1));
    }
  }
#pragma unroll
  for (Fragment& step : steps) ToInput::ready(step);
}

/// This warp's channels of h, transposed. Floats take their rows in the order of a transposed right operand.
WARPKILN_INLINE void load_hidden(Fragment (&steps)[kRowSteps]) {
#pragma unroll
  for (int step = 0; step < kRowSteps; ++step) {
    if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const int row = 8 * step + 2 * (lane_id() % 4) + word / 2;
        steps[step][word] = shared_at<u32>(hidden_tile().at(row, warp_channel() + lane_id() / 4 + word % 2 * 8));
      }
    } else {
      load_fragment<true>(steps[step], hidden_tile(), warp_channel(), step);
    }
    ToWeights::ready(steps[step]);
  }
}

WARPKILN_INLINE void store_transposed(float* matrix, const Sums<kWidth>& sums) {
#pragma unroll
  for (int at = 0; at < kWidth / 2; ++at) {
    const int row = at / 4 * 8 + lane_id() % 4 * 2 + at % 2;
    const int column = warp_channel() + lane_id() / 4 + at / 2 % 2 * 8;
    if (row < N && column < K) matrix[row * K + column] = sums[at];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    project_rows_backward(T* grad_x, T* grad_gate, i64 grad_gate_stride, float* parts, const T* grad_y, const T* x,
                          const T* gate, i64 gate_stride, const PARAM_T* weights, i64 weights_row_stride,
                          i64 weights_column_stride, const PARAM_T* norm_weight, const PARAM_T* norm_bias, float eps,
                          u32 rows) {
  follow_earlier_kernels();
  const u32 turns = ceil_div(ceil_div(rows, kRows) - blockIdx.x, gridDim.x);
  const auto start_loading = [&](u32 turn) {
    const Stage stage(turn);
#pragma unroll
    for (int pass = 0; pass < Slab::kPasses && turn < turns; ++pass) {
      const auto copy = [&](RowTile tile, const T* matrix, i64 stride, int width) {
        copy_async(tile.at(Slab::row_of(pass), own_column()), matrix + stage.row(pass) * stride + own_column(),
                   stage.row(pass) < rows && own_column() < width ? 16 : 0);
      };
      copy(stage.grad_y, grad_y, N, N);
      copy(stage.x(), x, K, K);
      if constexpr (GATED) copy(stage.gate(), gate, gate_stride, K);
    }
    commit_async_copies();
  };
#pragma unroll 1
  for (int turn = 0; turn < STAGES - 1; ++turn) start_loading(turn);
  OwnWeights own_weights;
  load_transposed(own_weights, weights, weights_row_stride, weights_column_stride);
  Either<GATED, GatedInput, NormedInput> input({grad_gate, grad_gate_stride, norm_weight, norm_bias, eps});

  Sums<kWidth> grad_w = {};
#pragma unroll 1
  for (u32 turn = 0; turn < turns; ++turn) {
    const Stage stage(turn);
    const auto exists = [&](int pass) { return stage.row(pass) < rows && Slab::holds(0); };
    start_loading(turn + STAGES - 1);
    wait_async_copies<STAGES - 1>();
    Values made[Slab::kPasses];
#pragma unroll
    for (int pass = 0; pass < Slab::kPasses; ++pass) made[pass] = input.make(stage, pass, exists(pass));
#pragma unroll
    for (int pass = 0; pass < Slab::kPasses; ++pass) {
      piece_of(hidden_tile(), pass) = made[pass];
      if constexpr (sizeof(T) == 4) ToInput::ready(piece_of(stage.grad_y, pass).words);
    }
    if constexpr (WGMMA) fence_async_proxy();
    __syncthreads();

    Fragment hidden[kRowSteps];
    Sums<kRows> grad_h;
    load_hidden(hidden);
    ToWeights::start<true>(grad_w, hidden, stage.grad_y, true);
    ToInput::start(grad_h, own_weights, stage.grad_y, false);
    ToWeights::finish(grad_w);
    ToInput::finish(grad_h);
    __syncwarp();
    stage_output<true>(hidden_tile(), grad_h, warp_channel(), 0);
    __syncthreads();

#pragma unroll
    for (int pass = 0; pass < Slab::kPasses; ++pass) {
      made[pass] = input.undo(stage, pass, exists(pass), piece_of(hidden_tile(), pass));
    }
#pragma unroll
    for (int pass = 0; pass < Slab::kPasses; ++pass) {
      if (grad_x != nullptr && exists(pass)) made[pass].store(grad_x + i64{stage.row(pass)} * K + own_column());
    }
  }

  float* part = parts + i64{blockIdx.x} * (N + (GATED ? 0 : 2)) * K;
  store_transposed(part, grad_w);
  input.store_sums(part + N * K);
}
