#include "plan/plan_builder.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "plan/memory.hpp"

namespace warpkiln::detail {
namespace {

static_assert(Accesses::Slots().size() == CallSlots().size());

Argument::Kind kind_taken_by(const ArgumentSpec& spec) {
  if (spec.pointer) return Argument::Kind::address;
  return is_floating(spec.type()) ? Argument::Kind::real : Argument::Kind::integer;
}

const Expr& checked_argument(const KernelTemplate& kernel, const Arguments& arguments, const std::string& name,
                             Argument::Kind kind) {
  constexpr std::array kKinds{"an integer", "a real number", "an address"};
  const auto found = arguments.find(name);
  if (found == arguments.end()) reject("the plan gives {} no value for '{}'", kernel.name(), name);
  const Argument& given = found->second;
  if (given.kind() != kind) {
    reject("the plan gives {} {} for '{}', which takes {}", kernel.name(),
           kKinds.at(static_cast<std::size_t>(given.kind())), name, kKinds.at(static_cast<std::size_t>(kind)));
  }
  return given.value();
}

}  // namespace

PlanBuilder::PlanBuilder(const OpDefinition& op, const Problem& problem, const Selection& selection,
                         const PlanContext& context)
    : OpScope(op, problem.statics), problem_(problem), selection_(selection), context_(context) {
  for (const TensorSpec& spec : tensors()) addresses_.set(slot_of(spec.name));
}

bool PlanBuilder::variant(std::string_view name) const {
  const auto& variants = op().schema().variants;
  const VariantSpec* spec = find_named(variants, name);
  if (spec == nullptr) reject("{}", unknown_name("variant", name, names_of(variants)));
  return selection_.variant(static_cast<std::size_t>(spec - variants.data()));
}

std::size_t PlanBuilder::add_slot() {
  if (next_slot_ >= CallSlots().size()) reject("the plan has more tensors and buffers than a call can hold");
  return next_slot_++;
}

Address PlanBuilder::buffer(DType dtype, const Expr& elements, Phase phase) {
  const std::size_t slot = add_slot();
  // The tuner runs a launch alone on what a whole run left, and a stale index could make that fault.
  const bool may_share = phase == Phase::run && is_floating(dtype);
  plan_.buffers.push_back({elements * bytes_of(dtype), slot, phase == Phase::prepare, may_share});
  addresses_.set(slot);
  return {Expr::slot(slot), dtype};
}

void PlanBuilder::resize(const Address& start, const Expr& elements) {
  const auto found = std::ranges::find_if(
      plan_.buffers, [&](const PlanBuffer& each) { return start.value().is_same_as(Expr::slot(each.slot)); });
  if (found == plan_.buffers.end()) reject("the plan resizes something that is not the start of a buffer");
  found->bytes = elements * bytes_of(start.dtype());
}

Expr PlanBuilder::is_prepared() {
  if (!plan_.prepared_slot) plan_.prepared_slot = add_slot();
  return Expr::slot(*plan_.prepared_slot);
}

void PlanBuilder::with_tensors(Views views, const std::function<void()>& plan) {
  views.insert(substitutes_.begin(), substitutes_.end());
  Views earlier = std::exchange(substitutes_, std::move(views));
  plan();
  substitutes_ = std::move(earlier);
}

Arguments PlanBuilder::report_on_indices(const Strings& tensors) {
  for (const std::string& name : tensors) plan_.index_labels.push_back(fmt::format("{} of {}", name, op().name()));
  plan_.index_report_slot = add_slot();
  return {{"report", Address(Expr::slot(plan_.index_report_slot), u64)}, {"first_label", Expr::slot(add_slot())}};
}

SizeValues PlanBuilder::bucket_sizes(const KernelTemplate& kernel, const Arguments& arguments) const {
  CallSlots slots{};
  std::copy(selection_.sizes.begin(), selection_.sizes.end(), slots.begin() + kFirstSizeSlot);
  SizeValues sizes;
  for (const SizeSpec& spec : kernel.manifest.schema.sizes) {
    sizes.push_back(checked_argument(kernel, arguments, spec.name, Argument::Kind::integer).evaluate(slots.data()));
  }
  return sizes;
}

ConfigSpace PlanBuilder::next_space(const std::string& template_name, const Params& statics) const {
  const auto kernel = op().kernel(template_name);
  return {kernel, statics, context_.target, problem_.pins_for(*kernel, plan_.steps.size(), context_)};
}

bool PlanBuilder::can_launch(const std::string& template_name, const Params& statics) const {
  const auto kernel = op().kernel(template_name);
  const auto is_too_large = [&](const ParamSpec& spec) {
    return spec.kind == ParamSpec::Kind::integer && statics.contains(spec.name) &&
           integer_of(statics, spec.name) > spec.max;
  };
  return std::ranges::none_of(kernel->manifest.schema.statics, is_too_large) &&
         !ConfigSpace(kernel, statics, context_.target).configs().empty();
}

Params PlanBuilder::next_config(const std::string& template_name, const Params& statics, const Arguments& sizes) const {
  const ConfigSpace space = next_space(template_name, statics);
  return context_.book.choose(space, bucket_sizes(space.kernel(), sizes)).config;
}

void PlanBuilder::launch(const std::string& template_name, const Params& statics, const Arguments& arguments,
                         Phase phase) {
  ConfigSpace space = next_space(template_name, statics);
  const KernelTemplate& kernel = space.kernel();
  Step step(std::move(space), bucket_sizes(kernel, arguments), context_.book);
  step.prepares = phase == Phase::prepare;
  for (const SizeSpec& spec : kernel.manifest.schema.sizes) step.inputs.push_back(arguments.at(spec.name).value());
  for (const ArgumentSpec& spec : step.signature.arguments) {
    if (spec.computed) continue;
    if (spec.name == "independent") {
      step.independent_slot = spec.slot;
      step.inputs.emplace_back(0);
      continue;
    }
    step.inputs.push_back(checked_argument(kernel, arguments, spec.name, kind_taken_by(spec)));
    for (const std::size_t slot : step.inputs.back().slots()) {
      if (!addresses_[slot]) continue;
      step.accesses.touched.set(slot);
      if (!spec.pointer || spec.role != Role::in) step.accesses.written.set(slot);
    }
  }
  plan_.steps.push_back(std::move(step));
}

Plan PlanBuilder::finish() {
  find_lifetimes(plan_);
  return std::move(plan_);
}

}  // namespace warpkiln::detail
