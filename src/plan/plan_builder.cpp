#include "plan/plan_builder.hpp"

#include "base/fail.hpp"

namespace warpkiln::detail {

PlanBuilder::PlanBuilder(const OpDefinition& op, const Problem& problem, const Selection& selection,
                         const PlanContext& context)
    : op_(op),
      problem_(problem),
      selection_(selection),
      context_(context),
      tensors_(op.tensors(problem.statics)),
      scope_(op.scope(problem.statics)) {}

bool PlanBuilder::variant(std::string_view name) const {
  const auto& variants = op_.schema().variants;
  const VariantSpec* spec = find_named(variants, name);
  if (spec == nullptr) reject("{}", unknown_name("variant", name, names_of(variants)));
  return selection_.variant(static_cast<std::size_t>(spec - variants.data()));
}

Expression PlanBuilder::expression(std::string_view text) const {
  return Expression::parse(text, scope_).folded(scope_.slot_count(), nullptr);
}

void PlanBuilder::buffer(const std::string& name, std::string_view bytes, Phase phase) {
  if (scope_.slot_count() >= CallSlots().size()) reject("the plan has more tensors and buffers than a call can hold");
  plan_.buffers.push_back({expression(bytes), scope_.add_slot(name), phase == Phase::prepare});
}

void PlanBuilder::launch(const std::string& template_name, const Params& statics, const Bindings& bindings,
                         Phase phase) {
  const auto kernel = op_.kernel(template_name);
  const auto bound = [&](const std::string& name) {
    const auto binding = bindings.find(name);
    if (binding == bindings.end()) reject("the plan gives {} no value for '{}'", template_name, name);
    return expression(binding->second);
  };
  CallSlots slots{};
  std::copy(selection_.sizes.begin(), selection_.sizes.end(), slots.begin() + kFirstSizeSlot);
  std::vector<Expression> inputs;
  SizeValues sizes;
  for (const SizeSpec& size : kernel->manifest.schema.sizes) {
    sizes.push_back(inputs.emplace_back(bound(size.name)).evaluate(slots.data()));
  }
  for (const ArgumentSpec& argument : kernel->manifest.signature.arguments) {
    if (!argument.computed) inputs.push_back(bound(argument.name));
  }

  ConfigSpace space(kernel, statics, context_.target, problem_.pins_for(*kernel, plan_.steps.size(), context_));
  Step& step = plan_.steps.emplace_back(std::move(space), std::move(sizes), context_.book);
  step.inputs = std::move(inputs);
  step.prepares = phase == Phase::prepare;
}

}  // namespace warpkiln::detail
