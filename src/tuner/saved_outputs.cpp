#include "tuner/saved_outputs.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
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
  const auto value = [&](const std::string& text) { return Expression::parse(text, scope).evaluate(slots.data()); };
  for (const TensorSpec& spec : forward->tensors(call.problem.statics)) {
    const std::size_t address = std::exchange(slot, slot + 1 + spec.shape.size());
    const bool present = spec.present(call.problem.statics);
    const bool unsaved = present && spec.role == Role::out && !spec.saved;
    const auto theirs_or_zero = [&](const std::string& name) { return present && !unsaved ? value(name) : 0; };
    call.slots.at(address) = theirs_or_zero(spec.name);
    std::int64_t elements = 1;
    for (std::size_t axis = spec.shape.size(); axis-- > 0;) {
      call.slots.at(address + 1 + axis) =
          unsaved ? elements : theirs_or_zero(fmt::format("{}.stride{}", spec.name, axis));
      if (unsaved) elements *= value(spec.shape[axis]);
    }
    if (unsaved) call.unsaved[address] = static_cast<std::size_t>(elements) * size_of(spec.type(call.problem.statics));
  }
  return call;
}

}  // namespace warpkiln::detail
