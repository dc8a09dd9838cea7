// One pass over z, or over a saved projection.
#include "ops/described_ops.hpp"
#include "ops/layers/pair_projection.hpp"

namespace warpkiln::detail::pair_bias_plan {
namespace {

RowGrid logit_grid(const OpScope& scope) { return {scope.size("B"), scope.size("U"), scope.size("V")}; }

Expr is_aligned(const OpScope& scope) {
  if (flag_of(scope.statics(), "projected")) return true;
  return (text_of(scope.statics(), "norm") == "none" ? all_contiguous : all_rows_aligned)(scope, {"z"});
}

std::vector<Requirement> requirements(const OpScope& scope) {
  return usual_requirements(scope, logit_grid(scope).rows(), {"y", "projection"});
}

RowView pair_rows(PlanBuilder& builder) {
  const Strided z = readable(builder, "z", builder.variant("aligned"));
  return {z.address, z.strides};
}

Norm norm_of(const PlanBuilder& builder) { return Norm::of(builder, text_of(builder.statics(), "norm"), "norm_"); }

void forward(PlanBuilder& builder) {
  const LogitOutputs outputs{as_logits(builder.given("y")), as_logits(builder.given("projection")),
                             sample_mask(builder, builder.size("samples")), builder.size("samples")};
  if (flag_of(builder.statics(), "projected")) {
    return spread_logits(builder, logit_grid(builder), outputs, Strided(builder.tensor("z")).axes({0, 2, 3, 1}));
  }
  WeightPacker packer(builder, PlanBuilder::Phase::prepare);
  const PairProjection projection(packer, Weight::of(builder, "weight", "bias"), norm_of(builder));
  packer.launch();
  projection.run(builder, logit_grid(builder), pair_rows(builder), outputs);
}

void backward(PlanBuilder& builder) {
  LogitGradients gradients{as_logits(builder.given("grad_y")), builder.size("samples"), 0,
                           as_logits(builder.given("grad_projection"))};
  Expr& batch_stride = gradients.logits.strides[2];
  gradients.part_stride = batch_stride;
  batch_stride = batch_stride * gradients.parts;
  if (flag_of(builder.statics(), "projected")) {
    if (wanted(builder, "z")) gradients.gather(builder, logit_grid(builder), heads_last(builder.given("grad_z")));
    return;
  }
  WeightPacker packer(builder, PlanBuilder::Phase::run);
  const PairProjectionBackward projection(packer, "weight", "bias", norm_of(builder));
  packer.launch();
  projection.run(builder, logit_grid(builder), pair_rows(builder), gradients, wanted(builder, "z"));
}

}  // namespace

Planner forward_planner() {
  return {
      {"pair_logits", "spread_logits", "norm_rows", "linear_hopper", "linear_portable", "pack_weights", "copy_strided"},
      {{"aligned", is_aligned}},
      requirements,
      forward};
}

Planner backward_planner() {
  return {{"pair_logits_backward", "gather_logits", "norm_rows", "norm_rows_backward", "matmul_hopper",
           "matmul_portable", "sum_rows", "unfold_norm", "pack_weights", "copy_strided"},
          {{"aligned", is_aligned}},
          requirements,
          backward};
}

}  // namespace warpkiln::detail::pair_bias_plan
