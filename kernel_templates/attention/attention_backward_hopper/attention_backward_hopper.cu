// One pass of attention's backward in 16 bits: over queries, or over keys with or without the gradient of the bias.
#include "attention/attention_backward_hopper/keys.cuh"
#include "attention/attention_backward_hopper/queries.cuh"

/// `parts` is [slice, batch, head, query, key], with the keys padded to a multiple of 8. If the pass over queries is
/// given `running_sums`, it clears them.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_backward_hopper(WARPKILN_ATTENTION_PARAMETERS, const __grid_constant__ TensorMap q_map,
                              const __grid_constant__ TensorMap grad_o_map, const __grid_constant__ TensorMap o_map,
                              const __grid_constant__ TensorMap statistics_map, WARPKILN_HEADS_PARAMETERS(const T, o),
                              WARPKILN_HEADS_PARAMETERS(const T, grad_o), const float2* saved,
                              QueryStatistics* new_statistics, const QueryStatistics* statistics,
                              WARPKILN_HEADS_PARAMETERS(T, first), WARPKILN_HEADS_PARAMETERS(T, second), float* parts,
                              float4* running_sums, int slices) {
  Stages ring;
  follow_earlier_kernels();
  const auto in = WARPKILN_ATTENTION_INPUTS(&q_map);
  const Gradients gradients{WARPKILN_HEADS(o, &o_map),
                            WARPKILN_HEADS(grad_o, &grad_o_map),
                            saved,
                            new_statistics,
                            as_heads(statistics, in.size, &statistics_map),
                            WARPKILN_HEADS(first),
                            WARPKILN_HEADS(second)};
  const Items items{in.size, slices};
  const FoldedStatistics folded(statistics, in.size);
  Stages::run(
      [&] {
        if (items.streamed_count() == 0) return;
#pragma unroll 1
        for (u32 number = items.begin(), turn = 0; number < items.end(); number += items.step(), ++turn) {
          const SweepItem item = items[number];
          const bool is_folded = FOLDS && items.is_folded(folded, item);
          if constexpr (FOLDS) folded_note(turn) = is_folded;
          feed(ring, in, gradients, items, item, turn % 2 != 0, is_folded);
        }
      },
      [&] {
        if (!OWNS_KEYS && running_sums != nullptr)
          RunningSums::clear<Shape::kThreads>(running_sums, queries, batch * heads * ceil_div(keys, kKeysOfSums));
        SweepItem next = items[items.begin()];
#pragma unroll 1
        for (u32 number = items.begin(), turn = 0; number < items.end(); number += items.step(), ++turn) {
          if constexpr (OWNS_KEYS) {
            KeySweep(ring, in, items, running_sums, turn).run(number, gradients);
          } else {
            sum_queries(ring, in, gradients, items, number, next);
          }
        }
        if constexpr (OWNS_SUMS) {
          const i64 matrix = blockIdx.x / items.tiles();
          RunningSums(running_sums, queries, blockIdx.x)
              .store(parts + matrix * queries * (ceil_div(keys, 8) * 8), items.tokens(items[0], 0).upper, in.size,
                     items.begin() < items.end());
        }
      });
}
