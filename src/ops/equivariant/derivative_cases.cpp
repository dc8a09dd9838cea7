#include "ops/equivariant/derivative_cases.hpp"

#include <utility>

namespace warpkiln::detail {
namespace {

void lay_out_gradients(OpCase& each, const std::vector<TensorSpec>& specs) {
  const auto forward = std::exchange(each.layouts, {});
  for (const TensorSpec& spec : specs) {
    std::string_view origin = spec.name;
    while (origin.starts_with("grad_")) origin.remove_prefix(origin.find('_') + 1);
    const auto found = forward.find(std::string(origin));
    if (found == forward.end()) continue;
    OpCase::Layout& layout = each.layouts[spec.name] = found->second;
    if (spec.role != Role::in) layout.broadcast.clear();
  }
}

/// One case in four lacks a gradient that it could write, and another one that it could be given.
void leave_one_out(OpCase& each, const std::vector<TensorSpec>& specs, std::size_t turn) {
  constexpr std::size_t kPeriod = 4;
  if (turn % 2 == 0) return;
  Strings flags;
  for (const TensorSpec& spec : specs) {
    if (spec.flag.starts_with(turn % kPeriod == 1 ? "wants_" : "has_grad_")) flags.push_back(spec.flag);
  }
  if (flags.size() > 1) each.params.emplace(flags[turn / kPeriod % flags.size()], false);
}

}  // namespace

void adapt_to_derivative(const OpDefinition& op, std::vector<OpCase>& cases) {
  for (std::size_t turn = 0; turn < cases.size(); ++turn) {
    const std::vector<TensorSpec> specs = op.tensors(op.schema().complete(cases[turn].params));
    lay_out_gradients(cases[turn], specs);
    leave_one_out(cases[turn], specs, turn);
  }
}

}  // namespace warpkiln::detail
