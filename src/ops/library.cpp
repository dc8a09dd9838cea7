#include "ops/library.hpp"

#include <array>

#include "ops/equivariant/fronts.hpp"
#include "ops/equivariant/segmented_polynomial.hpp"
#include "ops/message/mpnn.hpp"
#include "ops/message/relative_position.hpp"
#include "ops/pair/descriptions.hpp"
#include "ops/pair/gated_gemm.hpp"
#include "ops/pair/planners.hpp"

namespace warpkiln::detail {
namespace {

template <Front (*kFront)(), int kDerivatives>
std::shared_ptr<const OpDefinition> polynomial_op() {
  return make_polynomial_op(kFront(), kDerivatives);
}

}  // namespace

std::span<const OpEntry> op_library() {
  static constexpr std::array kOps{
      OpEntry{"gated_gemm", make_gated_gemm},
      OpEntry{"gated_gemm_backward", make_gated_gemm_backward},
      OpEntry{"layer_norm", [] { return make_forward(describe_layer_norm(), layer_norm_planner()); }},
      OpEntry{"layer_norm_backward",
              [] { return make_backward(describe_layer_norm(), layer_norm_backward_planner()); }},
      OpEntry{"pair_bias", [] { return make_forward(describe_pair_bias(), pair_bias_planner()); }},
      OpEntry{"pair_bias_backward", [] { return make_backward(describe_pair_bias(), pair_bias_backward_planner()); }},
      OpEntry{"transition", [] { return make_forward(describe_transition(), transition_planner()); }},
      OpEntry{"transition_backward",
              [] { return make_backward(describe_transition(), transition_backward_planner()); }},
      OpEntry{"triangle_multiply",
              [] { return make_forward(describe_triangle_multiply(), triangle_multiply_planner()); }},
      OpEntry{"triangle_multiply_backward",
              [] { return make_backward(describe_triangle_multiply(), triangle_multiply_backward_planner()); }},
      OpEntry{"triangle_attention",
              [] { return make_forward(describe_triangle_attention(), triangle_attention_planner()); }},
      OpEntry{"triangle_attention_backward",
              [] { return make_backward(describe_triangle_attention(), triangle_attention_backward_planner()); }},
      OpEntry{"triangle_attention_block",
              [] { return make_forward(describe_triangle_attention_block(), triangle_attention_block_planner()); }},
      OpEntry{"triangle_attention_block_backward",
              [] {
                return make_backward(describe_triangle_attention_block(), triangle_attention_block_backward_planner());
              }},
      OpEntry{"attention_pair_bias",
              [] { return make_forward(describe_attention_pair_bias(), attention_pair_bias_planner()); }},
      OpEntry{"attention_pair_bias_backward",
              [] { return make_backward(describe_attention_pair_bias(), attention_pair_bias_backward_planner()); }},
      OpEntry{"relative_position",
              [] { return make_forward(describe_relative_position(), relative_position_planner()); }},
      OpEntry{"relative_position_backward",
              [] { return make_backward(describe_relative_position(), relative_position_backward_planner()); }},
      OpEntry{"mpnn_message", [] { return make_forward(describe_mpnn_message(), mpnn_planner()); }},
      OpEntry{"mpnn_message_backward", [] { return make_backward(describe_mpnn_message(), mpnn_backward_planner()); }},
      OpEntry{"mpnn_edge_update", [] { return make_forward(describe_mpnn_edge_update(), mpnn_planner()); }},
      OpEntry{"mpnn_edge_update_backward",
              [] { return make_backward(describe_mpnn_edge_update(), mpnn_backward_planner()); }},
      OpEntry{"segmented_polynomial", polynomial_op<segmented_polynomial_front, 0>},
      OpEntry{"tensor_product", polynomial_op<tensor_product_front, 0>},
      OpEntry{"tensor_product_backward", polynomial_op<tensor_product_front, 1>},
      OpEntry{"tensor_product_double_backward", polynomial_op<tensor_product_front, 2>},
      OpEntry{"symmetric_contraction", polynomial_op<symmetric_contraction_front, 0>},
      OpEntry{"symmetric_contraction_backward", polynomial_op<symmetric_contraction_front, 1>},
      OpEntry{"symmetric_contraction_double_backward", polynomial_op<symmetric_contraction_front, 2>},
      OpEntry{"indexed_linear", polynomial_op<indexed_linear_front, 0>},
      OpEntry{"indexed_linear_backward", polynomial_op<indexed_linear_front, 1>},
      OpEntry{"indexed_linear_double_backward", polynomial_op<indexed_linear_front, 2>},
      OpEntry{"segmented_transpose", polynomial_op<segmented_transpose_front, 0>},
      OpEntry{"segmented_transpose_backward", polynomial_op<segmented_transpose_front, 1>},
  };
  return kOps;
}

}  // namespace warpkiln::detail
