// One pass of attention's backward.
#include "attention/shape.cuh"
#include "device/attention/backward.cuh"
#include "device/launch_order.cuh"

template <int WHICH>
WARPKILN_INLINE void run_pass(const Shape::Inputs& inputs, const AttentionGradients<Shape>& gradients, float* parts,
                              int slices) {
  using Pass = Either<WHICH == PASS_bias, BiasPass<Shape, STAGES>,
                      Either<WHICH == PASS_keys, KeysPass<Shape, ROWS, STAGES>, QueriesPass<Shape, ROWS, STAGES>>>;
  static_assert(Pass::kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");
  if constexpr (WHICH == PASS_bias) {
    Pass::run(inputs, gradients, parts, slices);
  } else {
    Pass::run(inputs, gradients);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attention_backward(WARPKILN_ATTENTION_PARAMETERS, const __grid_constant__ TensorMap q_map,
                       const __grid_constant__ TensorMap grad_o_map, const __grid_constant__ TensorMap statistics_map,
                       WARPKILN_HEADS_PARAMETERS(const T, o), WARPKILN_HEADS_PARAMETERS(const T, grad_o),
                       const float2* saved, QueryStatistics* new_statistics, const QueryStatistics* statistics,
                       WARPKILN_HEADS_PARAMETERS(T, first), WARPKILN_HEADS_PARAMETERS(T, second), float* parts,
                       int slices, u32 independent) {
  const InTurn in_turn(independent);
  const auto inputs = WARPKILN_ATTENTION_INPUTS(&q_map);
  run_pass<PASS>(inputs,
                 {WARPKILN_HEADS(o), WARPKILN_HEADS(grad_o, &grad_o_map), saved, new_statistics,
                  as_heads(statistics, inputs.size, &statistics_map), WARPKILN_HEADS(first), WARPKILN_HEADS(second)},
                 parts, slices);
}
