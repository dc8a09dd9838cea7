#include "ops/diffusion/sample_rows.hpp"

namespace warpkiln::detail {
namespace {

constexpr const char* kSamplesOfEach = "S / max(B, 1)";

void launch_modulation(PlanBuilder& builder, const std::string& kernel, const Modulation& job, Params statics,
                       PlanBuilder::Bindings bindings) {
  bindings["eps"] = job.norm == "none" ? real_argument(0) : eps_argument(builder);
  statics.insert({{"T", builder.statics().at("dtype")}, {"C", job.width}, {"NORM", job.norm}, {"FACTOR", job.factor}});
  builder.launch(kernel, statics, with_samples(std::move(bindings)));
}

}  // namespace

std::string activations_are_contiguous(const Params& statics, const Planner::Tensors& tensors) {
  Strings names;
  for (const TensorSpec& tensor : tensors) {
    if (tensor.role == Role::in && tensor.dtype == "dtype") names.push_back(tensor.name);
  }
  return all_contiguous(statics, tensors, names);
}

Strings layer_variant_tests(const Params& statics, const Planner::Tensors& tensors) {
  return {activations_are_contiguous(statics, tensors), weights_are_plain(statics, tensors)};
}

Strings conditioned_variant_tests(const Params& statics, const Planner::Tensors& tensors) {
  Strings tests = layer_variant_tests(statics, tensors);
  tests.emplace_back("S == B");
  return tests;
}

std::string contiguous_input(PlanBuilder& builder, const std::string& name) {
  return readable(builder, name, builder.variant("aligned")).address;
}

std::vector<Requirement> sample_requirements(const Params& statics, const Planner::Tensors& tensors) {
  return usual_requirements(statics, tensors, "max(S, B) * U");
}

std::string shared_row_count(const PlanBuilder& builder) {
  return builder.variant("per_sample") ? kSampleRows : kSharedRows;
}

PlanBuilder::Bindings with_samples(PlanBuilder::Bindings bindings) {
  bindings.insert({{"rows", kSampleRows}, {"samples", kSamplesOfEach}, {"length", "U"}});
  return bindings;
}

Linear::Scale shared_scale(const std::string& address, bool sigmoid) { return {address, sigmoid, kSamplesOfEach, "U"}; }

Strings with_layer_templates(Strings own, bool backward) {
  own.insert(own.end(), {"project_rows", "linear_hopper", "linear_portable", "pack_weights", "copy_strided"});
  if (backward) own.insert(own.end(), {"matmul_hopper", "matmul_portable", "sum_rows"});
  return own;
}

void pass_residual_gradient(PlanBuilder& builder, const std::string& grad_y, const std::string& width) {
  if (wanted(builder, "residual") == kNull) return;
  const DType dtype = dtype_of(builder.statics(), "dtype");
  const Strings shape{kSampleRows, width};
  copy_into(builder, "grad_residual", contiguous(grad_y, shape), dtype, dtype, shape, shape);
}

void Modulation::forward(PlanBuilder& builder, const std::string& y, const std::string& x, const Operand& scale,
                         const std::string& shift) const {
  const bool shifted = shift != kNull;
  launch_modulation(builder, "modulate_rows", *this,
                    {{"SHIFTED", shifted},
                     {"SHARED", shifted && !builder.variant("per_sample")},
                     {"X_IS_READY", shifted && builder.variant("aligned")}},
                    {{"y", y}, {"x", x}, {"scale", scale.address}, {"shift", shift}, {"stride", scale.row_stride}});
}

void Modulation::backward(PlanBuilder& builder, const std::string& grad_x, const std::string& x,
                          const std::string& grad_y, const Operand& scale, const Operand& grad_scale,
                          const std::string& grad_shift) const {
  launch_modulation(builder, "modulate_rows_backward", *this, {{"SHIFTED", grad_shift != kNull}},
                    {{"grad_x", grad_x},
                     {"grad_scale", grad_scale.address},
                     {"grad_shift", grad_shift},
                     {"grad_stride", grad_scale.row_stride},
                     {"x", x},
                     {"grad_y", grad_y},
                     {"scale", scale.address},
                     {"stride", scale.row_stride},
                     {"shared_rows", kSharedRows}});
}

}  // namespace warpkiln::detail
