// o = softmax(scale q k^T + bias) v over each query's window, with a running maximum and sum for each query.
#include "atoms/windows.cuh"
#include "device/attention/online_softmax.cuh"

/// The keys of one step of the softmax. Its logits must fit beside the bias of the whole span.
constexpr int kRun = SPAN % 64 == 0 ? 64 : SPAN % 48 == 0 ? 48 : SPAN % 32 == 0 ? 32 : 16;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attend_windows(WARPKILN_WINDOW_PARAMETERS, WARPKILN_HEADS_PARAMETERS(T, o), float2* statistics) {
  follow_earlier_kernels();
  const auto inputs = WARPKILN_WINDOW_INPUTS;
  const WindowSweep sweep(inputs.size, run);
  Pairs biases;
  OnlineSoftmax<Shape> softmax;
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
          softmax.raise_maximum(logits, ONE_CHUNK && first == 0);
          softmax.add_sums(softmax.exponentiate(logits, logits));
          add_weighted(softmax.weighted, logits, keys[1]);
        });
        if (!sweep.ends_row(turn)) return;
        const Own own = sweep.tokens(turn.row);
        softmax.close();
        SoftmaxOutputs{nullptr, nullptr, statistics, true}.write(softmax, own, inputs.size);
        own.store(WARPKILN_HEADS(o), softmax.weighted);
        softmax = {};
      });
}
