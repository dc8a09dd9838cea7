#include "ops/diffusion/sample_rows.hpp"

namespace warpkiln::detail {
namespace {

Expr samples_of_each(const OpScope& scope) { return scope.size("S") / max(scope.size("B"), 1); }

void launch_modulation(PlanBuilder& builder, const std::string& kernel, const Modulation& job, Params statics,
                       Arguments arguments) {
  arguments["eps"] = job.norm == "none" ? 0.0 : eps_argument(builder);
  statics.insert({{"T", builder.statics().at("dtype")}, {"C", job.width}, {"NORM", job.norm}, {"FACTOR", job.factor}});
  builder.launch(kernel, statics, with_samples(builder, std::move(arguments)));
}

}  // namespace

Expr activations_are_contiguous(const OpScope& scope) {
  Strings names;
  for (const TensorSpec& tensor : scope.tensors()) {
    if (tensor.role == Role::in && tensor.dtype == "dtype") names.push_back(tensor.name);
  }
  return all_contiguous(scope, names);
}

std::vector<Planner::Variant> layer_variants() {
  return {{"aligned", activations_are_contiguous}, {"plain_weights", weights_are_plain}};
}

std::vector<Planner::Variant> conditioned_variants() {
  std::vector<Planner::Variant> variants = layer_variants();
  variants.push_back({"per_sample", [](const OpScope& scope) { return scope.size("S") == scope.size("B"); }});
  return variants;
}

Address contiguous_input(PlanBuilder& builder, const std::string& name) {
  return readable(builder, name, builder.variant("aligned")).address;
}

std::vector<Requirement> sample_requirements(const OpScope& scope) {
  return usual_requirements(scope, max(scope.size("S"), scope.size("B")) * scope.size("U"));
}

Expr sample_row_count(const OpScope& scope) { return scope.size("S") * scope.size("U"); }

Expr shared_row_count(const PlanBuilder& builder) {
  return builder.size(builder.variant("per_sample") ? "S" : "B") * builder.size("U");
}

Arguments with_samples(const OpScope& scope, Arguments arguments) {
  arguments.insert(
      {{"rows", sample_row_count(scope)}, {"samples", samples_of_each(scope)}, {"length", scope.size("U")}});
  return arguments;
}

Linear::Scale shared_scale(const OpScope& scope, const Address& address, bool sigmoid) {
  return {address, sigmoid, samples_of_each(scope), scope.size("U")};
}

Strings with_layer_templates(Strings own, bool backward) {
  own.insert(own.end(), {"project_rows", "linear_hopper", "linear_portable", "pack_weights", "copy_strided"});
  if (backward) own.insert(own.end(), {"matmul_hopper", "matmul_portable", "sum_rows"});
  return own;
}

void pass_residual_gradient(PlanBuilder& builder, const Address& grad_y, std::int64_t width) {
  const Address out = wanted(builder, "residual");
  const Exprs shape{sample_row_count(builder), width};
  if (out) copy_into(builder, out, View::contiguous(grad_y, shape), shape, shape);
}

void Modulation::forward(PlanBuilder& builder, const Address& y, const Address& x, const Operand& scale,
                         const Address& shift) const {
  const bool shifted = shift.exists();
  // A copy, such as that of an f32 stream, may still be in the making.
  const bool is_callers = x.value().is_same_as(Expr::slot(builder.slot_of("x")));
  launch_modulation(builder, "modulate_rows", *this,
                    {{"SHIFTED", shifted},
                     {"SHARED", shifted && !builder.variant("per_sample")},
                     {"X_IS_READY", shifted && is_callers}},
                    {{"y", y}, {"x", x}, {"scale", scale.address}, {"shift", shift}, {"stride", scale.row_stride}});
}

void Modulation::backward(PlanBuilder& builder, const Address& grad_x, const Address& x, const Address& grad_y,
                          const Operand& scale, const Operand& grad_scale, const Address& grad_shift) const {
  launch_modulation(builder, "modulate_rows_backward", *this,
                    {{"SHIFTED", grad_shift.exists()}, {"REMAINDERS", keeps_remainders}},
                    {{"grad_x", grad_x},
                     {"grad_scale", grad_scale.address},
                     {"grad_shift", grad_shift},
                     {"grad_stride", grad_scale.row_stride},
                     {"x", x},
                     {"grad_y", grad_y},
                     {"scale", scale.address},
                     {"stride", scale.row_stride},
                     {"shared_rows", builder.size("B") * builder.size("U")}});
}

}  // namespace warpkiln::detail
