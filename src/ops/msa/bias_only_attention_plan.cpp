// The averaging product reads and writes the caller's tensors. Those that it cannot read are copied into its own
// layout.
#include "base/fail.hpp"
#include "ops/msa/bias_average.hpp"
#include "ops/msa/planners.hpp"
#include "ops/msa/scatter_matmul.hpp"

namespace warpkiln::detail {
namespace {

Strings variant_tests(const Params& statics, const Planner::Tensors& tensors) {
  return {all_rows_aligned(statics, tensors, {"v", "grad_o"})};
}

std::vector<Requirement> requirements(const Params& statics, const Planner::Tensors& tensors) {
  return usual_requirements(statics, tensors, "B * max(T, H) * L");
}

/// From [B, H, T, L, D].
Strided as_heads(const Strided& tensor) {
  return {tensor.address, {tensor.strides[0], tensor.strides[2], tensor.strides[3], tensor.strides[1]}};
}

std::string copy_by_head(PlanBuilder& builder, const std::string& tensor) {
  const std::string copy = tensor + "_by_head";
  const Strided source = view_of(builder, tensor);
  if (builder.variant("aligned")) {
    scratch(builder, copy, "B * H * L * T * D");
    BiasAverage::rows(builder, "T").copy(builder, BiasAverage::by_head(copy, "T"), as_heads(source));
    return copy;
  }
  const DType dtype = dtype_of(builder.statics(), "dtype");
  const Strings& strides = source.strides;
  return padded_copy(builder, copy, {tensor, {strides[0], strides[1], strides[3], strides[2], strides[4]}}, dtype,
                     dtype, {"B", "H", "L", "T", "D"}, {"T", "D"})
      .address;
}

Strided operand(PlanBuilder& builder, const std::string& tensor) {
  const bool in_place =
      builder.variant("aligned") && ScatterMatmul::reads_groups_of(builder, integer_of(builder.statics(), "D"));
  return in_place ? as_heads(view_of(builder, tensor)) : Strided{copy_by_head(builder, tensor)};
}

BiasAverage softmax(PlanBuilder& builder) {
  return {builder, view_of(builder, "bias"), dtype_of(builder.statics(), "bias_dtype")};
}

void forward(PlanBuilder& builder) {
  const BiasAverage weights = softmax(builder);
  weights.average(as_heads(view_of(builder, "o")), operand(builder, "v"), "T");
}

void backward(PlanBuilder& builder) {
  const BiasAverage weights = softmax(builder);
  const Strided grad_o = operand(builder, "grad_o");
  if (wanted(builder, "v") != kNull) weights.value_gradient(as_heads(view_of(builder, "grad_v")), grad_o, "T");
  if (wanted(builder, "bias") == kNull) return;
  weights.logit_gradient("grad_bias", dtype_of(builder.statics(), "bias_dtype"), grad_o, operand(builder, "v"), "T");
}

Planner planner_of(void (*build)(PlanBuilder&)) {
  return {{"scatter_matmul_hopper", "scatter_matmul_portable", "softmax_rows", "copy_groups", "copy_strided"},
          {"aligned"},
          variant_tests,
          requirements,
          build};
}

}  // namespace

Planner bias_only_attention_planner() { return planner_of(forward); }

Planner bias_only_attention_backward_planner() { return planner_of(backward); }

}  // namespace warpkiln::detail
