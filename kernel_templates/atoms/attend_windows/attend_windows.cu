// o = softmax(scale q k^T + bias) v over each query's window, with a running maximum and sum for each query.
#include "atoms/windows.cuh"

struct RunningSoftmax {
  static constexpr float kNoKey = -3e38F;  // Finite, so that differences with it are never NaN.
  float maximum[2] = {kNoKey, kNoKey};
  float sum[2] = {};
  Shape::Channels weighted = {};

  template <int COUNT>
  WARPKILN_INLINE void add(float (&logits)[COUNT], OtherTile values, bool is_first) {
    float raised[2] = {maximum[0], maximum[1]};
#pragma unroll
    for (int index = 0; index < COUNT; ++index) {
      raised[half_of_sum(index)] = fmaxf(raised[half_of_sum(index)], logits[index]);
    }
    float shrink[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      raised[half] = fmaxf(raised[half], __shfl_xor_sync(~0U, raised[half], 1));
      raised[half] = fmaxf(raised[half], __shfl_xor_sync(~0U, raised[half], 2));
      shrink[half] = is_first ? 0.0F : fast_exp2(maximum[half] - raised[half]);
      maximum[half] = raised[half];
      sum[half] *= shrink[half];
    }
#pragma unroll
    for (int index = 0; index < PADDED_D / 2; ++index) weighted[index] *= shrink[half_of_sum(index)];
#pragma unroll
    for (int index = 0; index < COUNT; ++index) {
      logits[index] = fast_exp2(logits[index] - maximum[half_of_sum(index)]);
      sum[half_of_sum(index)] += logits[index];
    }
    add_weighted(weighted, logits, values);
  }

  WARPKILN_INLINE void store(const Heads<T>& o, float2* statistics, const Own& own, AttentionSize size) {
    float share[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = quad_sum(sum[half]);
      share[half] = total == 0 ? 0.0F : fast_reciprocal(total);
      if (statistics == nullptr || !own.exists(half) || lane_id() % 4 != 0) continue;
      statistics[own.query(size, half)] = total == 0 ? float2{} : float2{maximum[half], __log2f(total)};
    }
#pragma unroll
    for (int index = 0; index < PADDED_D / 2; ++index) weighted[index] *= share[half_of_sum(index)];
    own.store(o, weighted);
  }
};

/// The keys of one step of the softmax. Its logits must fit beside the bias of the whole span.
constexpr int kRun = SPAN % 64 == 0 ? 64 : SPAN % 48 == 0 ? 48 : SPAN % 32 == 0 ? 32 : 16;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attend_windows(WARPKILN_WINDOW_PARAMETERS, WARPKILN_HEADS_PARAMETERS(T, o), float2* statistics) {
  follow_earlier_kernels();
  const auto inputs = WARPKILN_WINDOW_INPUTS;
  const WindowSweep sweep(inputs.size, run);
  Pairs biases;
  RunningSoftmax softmax;
  sweep.run(
      [&](Stage stage, Turn turn) {
        sweep.load_own(stage.own(0), inputs.q, turn);
        sweep.load_other(stage.other(0), inputs.k, turn);
        sweep.load_other(stage.other(1), inputs.v, turn);
      },
      [&](Turn turn) { read_query_bias(biases, inputs, sweep, turn); },
      [&](Stage stage, Turn turn) {
        OwnOperand queries(stage.own(0));
        sweep.for_each_run<kRun>(turn, [&](int first) {
          const OtherTile keys = from_row(stage.other(0), sweep.shift + first);
          Sums<kRun> logits;
          queries.multiply(logits, keys);
#pragma unroll
          for (int at = 0; at < kRun / 2; ++at) logits[at] = fmaf(logits[at], scale * kLog2E, biases[first / 2 + at]);
          softmax.add(logits, keys[1], ONE_CHUNK && first == 0);
        });
        if (!sweep.ends_row(turn)) return;
        softmax.store(WARPKILN_HEADS(o), statistics, sweep.tokens(turn.row), inputs.size);
        softmax = {};
      });
}
