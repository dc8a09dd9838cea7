// Which calls of an op can share the memory that `prepare` fills.
#include "plan/packed_layout.hpp"

#include <set>

#include "base/fail.hpp"
#include "ops/library.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "tuner/test_data.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

bool is_weight(const TensorSpec& tensor) { return tensor.role == Role::in && tensor.dtype == "weight_dtype"; }

/// The variants that the weights' own addresses and strides decide.
unsigned variants_of_weights(const OpDefinition& op) {
  unsigned bits = 0;
  for (std::size_t bit = 0; bit < op.schema().variants.size(); ++bit) {
    if (op.schema().variants[bit].name.find("weights") != std::string::npos) bits |= 1U << bit;
  }
  return bits;
}

/// The problem with each optional activation given or taken away, and with other types of mask and index.
std::vector<Problem> with_other_activations(const std::shared_ptr<const OpDefinition>& op, const Params& statics) {
  std::vector<Params> changes{{{"mask_dtype", boolean}}, {{"index_dtype", i32}}, {{"z_dtype", f32}}};
  Params all_given;
  for (const TensorSpec& tensor : op->tensors(statics)) {
    if (tensor.flag.empty() || is_weight(tensor)) continue;
    changes.push_back({{tensor.flag, !tensor.present(statics)}});
    if (tensor.role == Role::out) all_given[tensor.flag] = true;
  }
  changes.push_back(all_given);
  std::vector<Problem> problems;
  for (Params& params : changes) {
    if (params.empty() || !statics.contains(params.begin()->first)) continue;
    params.insert(statics.begin(), statics.end());
    if (params == statics) continue;
    try {
      op->check(params);
      if (op->backward().empty()) {  // A backward may refuse a gradient only when it plans.
        SizeValues sizes;
        const Problem problem = Problem::make(op, params, &sizes);
        typical_plan(problem, sizes, {{90}, TuningBook()});
      }
    } catch (const Error&) {
      continue;  // No call can have these tensors.
    }
    problems.push_back(Problem::make(op, params));
  }
  return problems;
}

/// The op's cases, or in CI every fourth; then its defaults at widths around those where kernels, and so layouts,
/// change.
std::vector<OpCase> cases_and_widths(const OpDefinition& op) {
  std::vector<OpCase> cases;
  std::size_t position = 0;
  for (OpCase& each : op.cases()) {
    if (position++ % 4 == 0 || full_run()) cases.push_back(std::move(each));
  }
  const char* width = find_named(op.schema().statics, "C") != nullptr ? "C" : "K";
  if (find_named(op.schema().statics, width) == nullptr || find_named(op.schema().statics, "dtype") == nullptr)
    return cases;
  for (const DType dtype : {bf16, f32}) {
    for (const std::int64_t channels : {64, 128, 192, 256, 384, 512}) {
      const Params params{{width, channels}, {"dtype", dtype}};
      try {
        op.check(op.schema().complete(params));
        cases.push_back({params});
      } catch (const Error&) {
        continue;
      }
    }
  }
  return cases;
}

/// Checks that the launches of `prepare` take the same arguments whatever the sizes and the activations are.
void check_reads_weights_alone(const OpDefinition& op, const Params& statics, const Plan& plan) {
  CallSlots one;
  CallSlots other;
  one.fill(16);
  other.fill(48);
  const OpScope scope(op, statics);
  for (const TensorSpec& tensor : op.tensors(statics)) {
    if (!is_weight(tensor)) continue;
    std::fill_n(&other.at(scope.slot_of(tensor.name)), 1 + tensor.shape.size(), 16);
  }
  if (plan.prepared_slot) one.at(*plan.prepared_slot) = other.at(*plan.prepared_slot) = 1;
  bool same = true;
  const auto compare = [&](const Expression& value) {
    same = same && value.evaluate(one.data()) == value.evaluate(other.data());
  };
  for (const PlanBuffer& buffer : plan.buffers) {
    if (!buffer.prepared) continue;
    other.at(buffer.slot) = 16;
    compare(buffer.bytes);
  }
  Accesses::Slots written_by_runs;
  for (const Step& step : plan.steps) {
    if (step.prepares) std::ranges::for_each(step.inputs, compare);
    if (!step.prepares) written_by_runs |= step.accesses.written;
  }
  CHECK(same);
  CHECK(std::ranges::none_of(
      plan.buffers, [&](const PlanBuffer& buffer) { return buffer.prepared && written_by_runs[buffer.slot]; }));
}

std::uint64_t layout_of(const std::string& op, const Params& params) {
  SizeValues sizes;
  const Problem problem = Problem::make(Registry(op_library()).op(op), params, &sizes);
  return PackedLayout::of(problem, typical_plan(problem, sizes, {{90}, TuningBook()})).id;
}

}  // namespace

TEST_CASE("for every op, the calls that differ only in activations and row counts pack their weights alike") {
  const TuningBook book;
  std::set<std::string> packing_ops;
  for (const OpEntry& entry : op_library()) {
    const auto op = entry.make();
    std::size_t turn = 0;
    for (const OpCase& each : cases_and_widths(*op)) {
      SizeValues sizes;
      const Problem problem = Problem::make(op, each.params, &sizes);
      const Selector selector(problem);
      const Selection own = selector.at(selector.index_of(slots_for_case(problem, sizes, each).data()));
      const PlanContext context{{each.sm != 0 ? each.sm : std::array{90, 80, 86}.at(turn++ % 3)}, book};
      CAPTURE(problem.describe(sizes), context.target.sm);
      const Plan plan = op->plan(problem, own, context);
      const std::uint64_t layout = PackedLayout::of(problem, plan).id;
      if (layout != 0) packing_ops.insert(op->name());
      check_reads_weights_alone(*op, problem.statics, plan);
      // Planning is slow, and these hardly ever pack ahead.
      if (layout == 0 && (op->backward().empty() || op->is_polynomial())) continue;
      const auto check_alike = [&](const Problem& other, const Selection& selection) {
        CAPTURE(other.describe(selection.sizes), selection.variants);
        CHECK(PackedLayout::of(other, op->plan(other, selection, context)).id == layout);
      };
      for (const Problem& other : with_other_activations(op, problem.statics)) check_alike(other, own);
      // Each variant of the activations in turn, at the smallest and the largest sizes by turns.
      for (std::size_t bit = 0; bit < op->schema().variants.size(); ++bit) {
        const std::size_t end = (turn + bit) % 2 == 0 ? 0 : selector.count() - 1;
        check_alike(problem, {selector.at(end).sizes, own.variants ^ (1U << bit & ~variants_of_weights(*op))});
      }
    }
  }
  CHECK(packing_ops.size() >= 15);
}

TEST_CASE("once prepared, the forwards of the pair stack read no matrix of weights") {
  const auto op = Registry(op_library())
                      .op(GENERATE("pair_bias", "transition", "triangle_multiply", "triangle_attention_block",
                                   "attention_pair_bias"));
  const TuningBook book;
  for (const OpCase& each : cases_and_widths(*op)) {
    SizeValues sizes;
    const Problem problem = Problem::make(op, each.params, &sizes);
    CAPTURE(problem.describe(sizes));
    CallSlots slots = slots_for_case(problem, sizes, each);
    const Plan plan = plan_for(problem, slots, {{90}, book});
    slots[kSmCountSlot] = 132;
    if (plan.prepared_slot) slots.at(*plan.prepared_slot) = 1;
    constexpr std::int64_t kMatrices = std::int64_t{1} << 60;
    const OpScope scope(*op, problem.statics);
    for (const TensorSpec& tensor : op->tensors(problem.statics)) {
      if (tensor.fill == TensorSpec::Fill::weight) slots.at(scope.slot_of(tensor.name)) = kMatrices;
    }
    for (const Step& step : plan.steps) {
      if (step.prepares) continue;
      LaunchSlots launch{slots[kSmCountSlot]};
      std::size_t slot = kFirstSizeSlot;
      for (const Expression& input : step.inputs) launch.at(slot++) = input.evaluate(slots.data());
      CHECK(std::ranges::none_of(step.signature.arguments, [&](const ArgumentSpec& argument) {
        return argument.pointer && argument.used.evaluate(launch.data()) != 0 && launch.at(argument.slot) >= kMatrices;
      }));
    }
  }
}

TEST_CASE("other weights, types and precisions are packed otherwise") {
  const std::string op = GENERATE("gated_gemm", "layer_norm_linear");
  std::set<std::uint64_t> layouts{0};
  for (Params params : std::vector<Params>{{},
                                           {{"N", 64}},
                                           {{"dtype", f16}},
                                           {{"dtype", f32}, {"precision", "tf32"}},
                                           {{"dtype", f32}, {"precision", "tf32x3"}}}) {
    params.insert({{"weight_dtype", f32}, {op == "gated_gemm" ? "K" : "C", 128}});
    CAPTURE(op, format_params(params));
    CHECK(layouts.insert(layout_of(op, params)).second);
  }
  CHECK(layout_of("pair_bias", {}) != layout_of("pair_bias", {{"has_norm_bias", false}}));
  CHECK(layout_of("outer_product_mean", {}) != layout_of("outer_product_mean", {{"convention", "openfold"}}));
}

}  // namespace warpkiln::test
