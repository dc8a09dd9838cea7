#include "ops/description/hard_cases.hpp"

#include <algorithm>
#include <array>

#include "ops/description/described_op.hpp"

namespace warpkiln::detail {
namespace {

Params params_of(const std::string& words) { return parse_params(split(words, ' ')); }

/// The examples of the sizes, cut down to the largest limit at which the problem is cheap.
Params affordable_sizes(const OpDescription& description, const Params& statics) {
  constexpr double kMostFlops = 1.5e9;
  constexpr std::int64_t kMostElements = 1'500'000;
  Params sizes;
  for (const std::int64_t limit : {1000, 300, 136, 72, 40}) {
    for (const SizeSpec& size : description.sizes) sizes[size.name] = std::min(size.example, limit);
    Params params = statics;
    params.insert(sizes.begin(), sizes.end());
    const auto is_large = [&](const TensorSpec& spec) {
      return spec.fill != TensorSpec::Fill::weight && spec.present(params) &&
             reference::product_of(spec.extents(params)) > kMostElements;
    };
    if (description.flops(params) <= kMostFlops && std::ranges::none_of(description.tensors(params), is_large)) break;
  }
  return sizes;
}

bool has_input(const std::vector<TensorSpec>& tensors, const Params& statics, TensorSpec::Fill fill) {
  return std::ranges::any_of(tensors,
                             [&](const TensorSpec& spec) { return spec.fill == fill && spec.present(statics); });
}

}  // namespace

std::vector<OpCase> hard_cases_of(const OpDescription& description,
                                  const std::function<Strings(const Params& statics)>& modes) {
  using Fill = TensorSpec::Fill;
  const Schema schema{forward_statics(description), {}, {}};
  const OpDescription::Cases listed = description.cases();
  std::vector<OpCase> cases;
  for (const std::string& words : listed.typical) {
    const Params statics = schema.complete(params_of(words));
    const std::vector<TensorSpec> tensors = description.tensors(statics);
    Params problem = params_of(words);
    problem.merge(affordable_sizes(description, statics));
    std::vector kinds{Inputs::outlier_channels, Inputs::common_offset, Inputs::nearly_equal_rows, Inputs::peaked,
                      Inputs::flat};
    if (has_input(tensors, statics, Fill::token_mask)) kinds.push_back(Inputs::huge_padding);
    for (const std::string& mode : listed.hard_modes.empty() ? modes(statics) : listed.hard_modes) {
      Params params = params_of(mode);
      params.insert(problem.begin(), problem.end());
      for (const Inputs kind : kinds) cases.push_back({.params = params, .inputs = kind});
    }
  }
  for (const std::string& words : listed.long_sums)
    cases.push_back({.params = params_of(words + " dtype=f16"), .inputs = Inputs::large_biases});
  return cases;
}

}  // namespace warpkiln::detail
