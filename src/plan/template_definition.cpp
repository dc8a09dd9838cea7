#include "plan/template_definition.hpp"

#include <bit>

namespace warpkiln::detail {

Expression TemplateDefinition::with_statics(const Expression& expression, const Params& statics) const {
  const Manifest& manifest = kernel_->manifest;
  std::vector<std::int64_t> slots(manifest.scope.slot_count(), 1);
  std::size_t slot = manifest.first_variant() - manifest.schema.statics.size();
  for (const ParamSpec& spec : manifest.schema.statics) {
    slots[slot++] = spec.kind == ParamSpec::Kind::text ? 0 : manifest.scope.encode(statics.at(spec.name));
  }
  return expression.folded(manifest.first_constant, slots.data());
}

std::vector<DType> TemplateDefinition::argument_types(const Params& statics) const {
  std::vector<DType> types;
  for (const ArgumentSpec& argument : kernel_->manifest.signature.arguments) {
    types.push_back(static_cast<DType>(with_statics(argument.dtype, statics).evaluate(nullptr)));
  }
  return types;
}

std::vector<Expression> TemplateDefinition::variant_tests(const Params& statics) const {
  std::vector<Expression> tests;
  for (const Expression& test : kernel_->manifest.variant_tests) tests.push_back(with_statics(test, statics));
  return tests;
}

CallSlots TemplateDefinition::typical_slots(const Params& statics, std::span<const std::int64_t> sizes) const {
  CallSlots slots = Definition::typical_slots(statics, sizes);
  const std::vector<DType> types = argument_types(statics);
  const auto& arguments = kernel_->manifest.signature.arguments;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const ArgumentSpec& argument = arguments[index];
    if (argument.pointer || argument.computed) continue;
    const std::int64_t whole = argument.example ? with_statics(*argument.example, statics).evaluate(slots.data()) : 1;
    const double real = argument.real_example.value_or(static_cast<double>(whole));
    slots[argument.slot] = is_floating(types[index]) ? std::bit_cast<std::int64_t>(real) : whole;
  }
  return slots;
}

Plan TemplateDefinition::plan(const Problem& problem, const Selection& selection, const PlanContext& context) const {
  Params statics = problem.statics;
  for (std::size_t index = 0; index < schema().variants.size(); ++index) {
    statics[schema().variants[index].name] = selection.variant(index);
  }
  ConfigSpace space(kernel_, statics, context.target, problem.pins_for(*kernel_, 0, context));
  Plan plan;
  plan.steps.emplace_back(std::move(space), selection.sizes, context.book);
  return plan;
}

}  // namespace warpkiln::detail
