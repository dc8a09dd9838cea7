// The attention core on the caller's tensors. Those whose rows are not aligned, as an odd length's bias, are copied.
#include "ops/described_ops.hpp"
#include "ops/layers/attention.hpp"
#include "ops/layers/pair_projection.hpp"
#include "ops/layers/params.hpp"

namespace warpkiln::detail::triangle_attention_plan {
namespace {

Expr bias_is_aligned(const OpScope& scope) { return all_rows_aligned(scope, {"bias"}); }

std::vector<Requirement> requirements(const OpScope& scope) {
  const Expr tiles = ceil_div(max(scope.size("Q"), scope.size("K")), 64);
  std::vector<Requirement> all =
      attention_requirements(scope, scope.size("B") * scope.size("N") * scope.size("H") * tiles);
  if (scope.given("grad_o"))
    all.push_back({all_contiguous(scope, {"statistics"}), "statistics must be contiguous and aligned"});
  return all;
}

Attention attention_of(PlanBuilder& builder) {
  const bool aligned = builder.variant("aligned");
  Attention attention{builder.size("B"), builder.size("N"), builder.size("Q"), builder.size("K")};
  attention.many_rows = true;
  attention.q = readable(builder, "q", aligned);
  attention.k = readable(builder, "k", aligned);
  attention.v = readable(builder, "v", aligned);
  attention.bias = readable(builder, "bias", builder.variant("bias_aligned")).axes({0, 2, 3});
  attention.mask_with(Strided(builder.given("mask")).axes({0, 1, 4}), false);
  if (builder.given("lengths")) {
    attention.masking = "lengths";
    attention.mask = builder.given("lengths");
  }
  return attention;
}

void forward(PlanBuilder& builder) {
  attention_of(builder).forward(builder, {builder.given("o"),
                                          {},
                                          builder.address("statistics"),
                                          builder.address("lse"),
                                          builder.address("maximum"),
                                          flag_of(builder.statics(), "lse_statistics")});
}

void backward(PlanBuilder& builder) {
  Attention attention = attention_of(builder);
  Attention::Outputs saved{readable(builder, "o", builder.variant("aligned")), {}, builder.address("statistics")};
  if (!saved.statistics) {
    saved = attention.outputs_for_backward(builder, scratch_tensor(builder, builder.tensor("q").shape));
    attention.forward(builder, saved);
  }
  const Strided grad_bias = builder.given("grad_bias");
  const LogitGradients of_bias = attention.backward(
      builder, {saved.o, saved.statistics, readable(builder, "grad_o", builder.variant("aligned")),
                builder.given("grad_q"), builder.given("grad_k"), builder.given("grad_v"), grad_bias.address.exists()});
  if (!grad_bias.address) return;
  const RowGrid grid{attention.batch, attention.queries, attention.keys};
  of_bias.gather(builder, grid, heads_last(grad_bias.axes({0, 2, 3, 4})));
}

}  // namespace

Planner forward_planner() {
  return {{"attention", "attention_hopper", "attention_mask", "copy_strided"},
          {{"aligned", heads_are_aligned}, {"bias_aligned", bias_is_aligned}},
          requirements,
          forward};
}

Planner backward_planner() {
  return {{"attention_backward", "attention_backward_hopper", "attention", "attention_hopper", "attention_mask",
           "gather_logits", "copy_strided"},
          {{"aligned", heads_are_aligned}, {"bias_aligned", bias_is_aligned}},
          requirements,
          backward};
}

}  // namespace warpkiln::detail::triangle_attention_plan
