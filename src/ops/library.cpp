#include "ops/library.hpp"

#include <array>

#include "ops/described_ops.hpp"
#include "ops/equivariant/fronts.hpp"
#include "ops/equivariant/segmented_polynomial.hpp"
#include "ops/glue/elementwise_op.hpp"
#include "ops/potentials/edge_convolution.hpp"
#include "ops/potentials/neighbour_list.hpp"

namespace warpkiln::detail {
namespace {

template <auto kDescribe, auto kPlanner>
std::shared_ptr<const OpDefinition> forward_op() {
  return make_forward(kDescribe(), kPlanner());
}

template <auto kDescribe, auto kPlanner>
std::shared_ptr<const OpDefinition> backward_op() {
  return make_backward(kDescribe(), kPlanner());
}

template <auto kDescribe, auto kPlanner>
std::shared_ptr<const OpDefinition> inference_op() {
  return make_inference_op(kDescribe(), kPlanner());
}

template <auto kDescribe, auto kPlanner>
std::shared_ptr<const OpDefinition> stage_op() {
  return make_stage_op(kDescribe(), kPlanner());
}

template <Front (*kFront)(), int kDerivatives>
std::shared_ptr<const OpDefinition> polynomial_op() {
  return make_polynomial_op(kFront(), kDerivatives);
}

}  // namespace

#define WARPKILN_ENTRIES(name)                                                   \
  OpEntry{#name, forward_op<name##_op::describe, name##_plan::forward_planner>}, \
      OpEntry{#name "_backward", backward_op<name##_op::describe, name##_plan::backward_planner>},

#define WARPKILN_INFERENCE_ENTRY(name) OpEntry{#name, inference_op<name##_op::describe, name##_plan::forward_planner>},

#define WARPKILN_STAGE_ENTRY(name) OpEntry{#name, stage_op<name##_op::describe, name##_plan::forward_planner>, true},

std::span<const OpEntry> op_library() {
  // clang-format off
  static constexpr std::array kOps{
      WARPKILN_DESCRIBED_OPS(WARPKILN_ENTRIES)
      WARPKILN_INFERENCE_OPS(WARPKILN_INFERENCE_ENTRY)
      WARPKILN_STAGE_OPS(WARPKILN_STAGE_ENTRY)
      OpEntry{"elementwise", make_elementwise, true},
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
      OpEntry{"neighbour_list", make_neighbour_list},
      OpEntry{"edge_convolution", make_edge_convolution},
      OpEntry{"edge_convolution_forces", make_edge_convolution_forces},
  };
  // clang-format on
  return kOps;
}

}  // namespace warpkiln::detail
