#include "tuner/saved_outputs.hpp"

#include <algorithm>

#include "tuner/test_data.hpp"

namespace warpkiln::detail {

std::optional<ForwardCall> forward_for_saved(Engine& engine, const Problem& backward, const CallSlots& slots) {
  const OpDefinition* op = op_of(backward);
  if (op == nullptr) return std::nullopt;
  const std::vector<TensorSpec> theirs = op->tensors(backward.statics);
  const auto is_saved = [&](const TensorSpec& spec) {
    return spec.saved && spec.role == Role::in && spec.present(backward.statics);
  };
  if (std::ranges::none_of(theirs, is_saved)) return std::nullopt;

  const auto forward = engine.registry().op(op->name().substr(0, op->name().rfind("_backward")));
  ForwardCall call{{forward, forward->schema().complete(backward.statics), {}}, slots};
  const Scope scope = op->scope(backward.statics);
  std::size_t slot = kFirstSizeSlot + forward->schema().sizes.size();
  for (const TensorSpec& spec : forward->tensors(call.problem.statics)) {
    const auto copy = [&](const std::string& name) {
      call.slots.at(slot++) =
          spec.present(call.problem.statics) ? Expression::parse(name, scope).evaluate(slots.data()) : 0;
    };
    copy(spec.name);
    for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) copy(spec.name + ".stride" + std::to_string(axis));
  }
  return call;
}

}  // namespace warpkiln::detail
