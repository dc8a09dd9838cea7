#include "ops/description/described_op.hpp"

#include "base/fail.hpp"
#include "ops/common/params.hpp"

namespace warpkiln::detail {
namespace {

Schema schema_of(std::vector<ParamSpec> statics, const OpDescription& description, const Planner& planner) {
  Schema schema{std::move(statics), description.sizes, {}};
  for (const std::string& variant : planner.variants) schema.variants.push_back({variant, "", true});
  return schema;
}

double element_count(const TensorSpec& spec, const Params& params) {
  double count = 1;
  for (const std::int64_t extent : spec.extents(params)) count *= static_cast<double>(extent);
  return count;
}

}  // namespace

std::vector<TensorSpec> default_tensors(const OpDescription& description) {
  return description.tensors(Schema{description.statics, {}, {}}.complete({}));
}

std::vector<ParamSpec> forward_statics(const OpDescription& description) {
  std::vector<ParamSpec> statics = description.statics;
  for (const TensorSpec& spec : default_tensors(description)) {
    if (spec.flag.empty() || find_named(statics, spec.flag) != nullptr) continue;
    statics.push_back(flag(spec.flag, spec.name + " is given"));
  }
  return statics;
}

DescribedOp::DescribedOp(std::string name, std::string summary, std::vector<ParamSpec> statics,
                         OpDescription description, Planner planner)
    : OpDefinition(std::move(name), std::move(summary), schema_of(std::move(statics), description, planner),
                   planner.templates),
      description_(std::move(description)),
      planner_(std::move(planner)) {}

void DescribedOp::check(const Params& statics) const {
  const DType activations = dtype_of(statics, "dtype");
  for (const char* name : {"weight_dtype", "bias_dtype"}) {
    if (!statics.contains(name) || dtype_of(statics, name) == activations || dtype_of(statics, name) == f32) continue;
    reject("{} is {} and the activations are {}; it must be the activations' dtype, or f32", name,
           text_of(statics, name), name_of(activations));
  }
  if (description_.check != nullptr) description_.check(statics);
}

Strings DescribedOp::variant_texts(const Params& statics) const {
  return planner_.variants.empty() ? Strings() : planner_.variant_tests(statics, tensors(statics));
}

std::vector<Requirement> DescribedOp::requirements(const Params& statics) const {
  std::vector<Requirement> all = description_.size_rules;
  if (planner_.requirements == nullptr) return all;
  for (Requirement& layout : planner_.requirements(statics, tensors(statics))) all.push_back(std::move(layout));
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
  const bool is_backward = backward().empty();
  const std::int64_t most = is_backward ? kSampledGradientRows : description_.sampled_rows;
  const bool cheap =
      element_count(output, params) <= kCheapElements && (is_backward || cost(params).flops <= kCheapFlops);
  return reference::rows_of(cheap ? reference::whole_grid(extents) : reference::sampled_grid(extents, most), extents);
}

std::optional<SizeValues> DescribedOp::example_integers(const Params& params, const TensorSpec& input) const {
  if (input.dtype != "index_dtype" || description_.example_index == nullptr) return std::nullopt;
  return description_.example_index(params);
}

double DescribedOp::single_band(const Params& statics) {
  Params exact = statics;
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
