#include "ops/description/described_op.hpp"

#include "base/fail.hpp"
#include "ops/description/f32_streams.hpp"
#include "ops/description/hard_cases.hpp"
#include "ops/layers/params.hpp"

namespace warpkiln::detail {
namespace {

Schema schema_of(std::vector<ParamSpec> statics, const OpDescription& description, const Planner& planner) {
  Schema schema{std::move(statics), description.sizes, {}};
  for (const Planner::Variant& variant : planner.variants) schema.variants.push_back({variant.name, "", true});
  return schema;
}

double element_count(const TensorSpec& spec, const Params& params) {
  double count = 1;
  for (const std::int64_t extent : spec.extents(params)) count *= static_cast<double>(extent);
  return count;
}

Strings templates_of(const OpDescription& description, const Planner& planner) {
  Strings templates = planner.templates;
  if (has_streams(default_tensors(description))) templates.insert(templates.end(), {"narrow_rows", "widen_rows"});
  return templates;
}

}  // namespace

std::vector<TensorSpec> default_tensors(const OpDescription& description) {
  return description.tensors(Schema{description.statics, {}, {}}.complete({}));
}

std::vector<ParamSpec> forward_statics(const OpDescription& description) {
  std::vector<ParamSpec> statics = description.statics;
  const std::vector<TensorSpec> tensors = default_tensors(description);
  if (has_streams(tensors)) offer_narrow_precisions(statics);
  for (const TensorSpec& spec : tensors) {
    if (spec.flag.empty() || find_named(statics, spec.flag) != nullptr) continue;
    statics.push_back(flag(spec.flag, spec.name + " is given"));
  }
  return statics;
}

DescribedOp::DescribedOp(std::string name, std::string summary, std::vector<ParamSpec> statics,
                         OpDescription description, Planner planner)
    : OpDefinition(std::move(name), std::move(summary), schema_of(std::move(statics), description, planner),
                   templates_of(description, planner)),
      description_(std::move(description)),
      planner_(std::move(planner)) {}

std::vector<TensorSpec> DescribedOp::forward_tensors(const Params& statics) const {
  return with_stream_dtypes(description_.tensors(statics), statics);
}

Params DescribedOp::working_statics(const Params& statics) const {
  return narrow_precision(statics) ? narrowed_statics(schema(), statics, tensors(statics)) : statics;
}

void DescribedOp::build(PlanBuilder& builder) const {
  const Params& requested = builder.requested_statics();
  if (!requested.contains("dtype") || dtype_of(requested, "dtype") == dtype_of(builder.statics(), "dtype"))
    return planner_.build(builder);
  plan_with_streams(builder, tensors(requested), planner_);
}

ReferenceOutputs DescribedOp::evaluate_with(reference::Rounding rounding, Params params, const ReferenceInputs& inputs,
                                            const ReferenceRows& rows) const {
  reference::Tape tape(params, tensors(params), inputs, rounding);
  params["dtype"] = working_statics(params).at("dtype");
  return evaluate(tape, params, rows);
}

ReferenceOutputs DescribedOp::reference(const Params& params, const ReferenceInputs& inputs,
                                        const ReferenceRows& rows) const {
  return evaluate_with({}, params, inputs, rows);
}

std::optional<ReferenceOutputs> DescribedOp::stepwise_reference(const Params& params, const ReferenceInputs& inputs,
                                                                const ReferenceRows& rows) const {
  return evaluate_with(model_rounding(params), params, inputs, rows);
}

reference::Rounding DescribedOp::model_rounding(const Params& params) const {
  const Params working = working_statics(params);
  const bool is_tf32 = working.contains("precision") && product_precision(working) == "tf32";
  const auto steps = reference::Format::of(dtype_of(working, "dtype"));
  return {steps, is_tf32 ? reference::Format::tf32() : steps, reference::Format::of(dtype_of(params, "dtype"))};
}

Strings DescribedOp::hard_modes(const Params& statics) const {
  Strings modes{"dtype=bf16", "dtype=f16", "dtype=f32"};
  const std::vector<TensorSpec> specs = description_.tensors(statics);
  const auto is_matrix = [&](const TensorSpec& spec) {
    return spec.fill == TensorSpec::Fill::weight && spec.present(statics);
  };
  if (has_streams(specs) && std::ranges::any_of(specs, is_matrix)) {
    const std::string adds = statics.contains("has_residual") ? " has_residual=true" : "";
    modes.push_back("dtype=f32 precision=bf16" + adds);
    modes.push_back("dtype=f32 precision=f16" + (statics.contains("residual") ? " residual=true" : adds));
  }
  return modes;
}

std::vector<OpCase> DescribedOp::small_cases() const {
  std::vector<OpCase> cases = description_.cases().small;
  if (has_streams(default_tensors(description_))) std::ranges::move(stream_cases(cases), std::back_inserter(cases));
  return cases;
}

std::vector<OpCase> DescribedOp::hard_cases() const {
  return hard_cases_of(description_, [this](const Params& statics) { return hard_modes(statics); });
}

void DescribedOp::check(const Params& requested) const {
  const Params statics = working_statics(requested);
  const DType activations = dtype_of(statics, "dtype");
  for (const char* name : {"weight_dtype", "bias_dtype"}) {
    if (!statics.contains(name) || dtype_of(statics, name) == activations || dtype_of(statics, name) == f32) continue;
    reject("{} is {} and the activations are {}; it must be the activations' dtype, or f32", name,
           text_of(statics, name), name_of(activations));
  }
  if (description_.check != nullptr) description_.check(statics);
}

Exprs DescribedOp::tests_of_variants(const OpScope& scope) const {
  Exprs tests;
  for (const Planner::Variant& variant : planner_.variants) tests.push_back(variant.test(scope));
  return tests;
}

std::vector<Requirement> DescribedOp::requirements(const OpScope& scope) const {
  std::vector<Requirement> all;
  for (const auto rules : {description_.size_rules, planner_.requirements}) {
    if (rules != nullptr) std::ranges::move(rules(scope), std::back_inserter(all));
  }
  return all;
}

Cost DescribedOp::cost(const Params& params) const {
  Cost cost{description_.flops(params), 0};
  for (const TensorSpec& spec : tensors(params)) {
    if (!spec.present(params) || spec.broadcasts) continue;
    cost.bytes += element_count(spec, params) * static_cast<double>(size_of(spec.type(params)));
  }
  return cost;
}

std::optional<SizeValues> DescribedOp::rows_to_check(const Params& params, const TensorSpec& output) const {
  constexpr double kCheapFlops = 1e10;
  constexpr double kCheapElements = 3e6;
  constexpr std::int64_t kSampledGradientRows = 4096;
  const SizeValues extents = reference::row_extents(output, params);
  // A backward computes everything anyway.
  const bool is_backward = name().ends_with("_backward");
  const std::int64_t most = is_backward ? kSampledGradientRows : description_.sampled_rows;
  const bool cheap =
      element_count(output, params) <= kCheapElements && (is_backward || cost(params).flops <= kCheapFlops);
  return reference::rows_of(cheap ? reference::whole_grid(extents) : reference::sampled_grid(extents, most), extents);
}

std::optional<SizeValues> DescribedOp::example_integers(const Params& params, const TensorSpec& input) const {
  if (input.dtype != "index_dtype" || description_.example_index == nullptr) return std::nullopt;
  return description_.example_index(params);
}

double DescribedOp::single_band(const Params& statics) const {
  Params exact = working_statics(statics);
  exact.emplace("precision", "ieee");  // An op without products has no precision to lose.
  return matrix_error_band(exact);
}

std::vector<OpCase> DescribedOp::tidied(std::vector<OpCase> cases) const {
  for (OpCase& each : cases) {
    const Params statics = schema().complete(each.params);
    const std::vector<TensorSpec> specs = tensors(statics);
    std::erase_if(each.layouts, [&](const auto& layout) {
      const TensorSpec* spec = find_named(specs, layout.first);
      return spec == nullptr || !spec->present(statics);
    });
    each.sm = statics.contains("backend") && text_of(statics, "backend") == "hopper" ? 90 : 0;
  }
  return cases;
}

}  // namespace warpkiln::detail
