#include "ops/layers/params.hpp"
#include "ops/library.hpp"
#include "plan/memory.hpp"
#include "support/catch.hpp"
#include "tuner/test_data.hpp"

namespace warpkiln::test {
namespace {

using namespace detail;

/// No two buffers may meet that running launches touch, or that hold values for later ones.
void check_sharing(const Plan& plan, const CallSlots& slots, std::size_t skipped_step) {
  const auto meet = [&](const PlanBuffer& one, const PlanBuffer& other) {
    const auto end_of = [&](const PlanBuffer& each) { return slots[each.slot] + each.bytes.evaluate(slots.data()); };
    return &one != &other && !one.prepared && !other.prepared &&
           std::max(slots[one.slot], slots[other.slot]) < std::min(end_of(one), end_of(other));
  };
  LaunchOrder order;
  Accesses::Slots running;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    if (index == skipped_step) continue;
    const bool independent = step.independent_slot && order.is_independent(step.accesses);
    order.note_launch(step.accesses, independent);
    running = independent ? running | step.accesses.touched : step.accesses.touched;
    Accesses::Slots before;
    Accesses::Slots after;
    for (std::size_t other = 0; other < plan.steps.size(); ++other) {
      (other < index ? before : after) |= plan.steps[other].accesses.touched;
    }
    const Accesses::Slots needed = running | (before & after);
    for (const PlanBuffer& one : plan.buffers) {
      for (const PlanBuffer& other : plan.buffers) {
        if (needed[one.slot] && needed[other.slot] && meet(one, other))
          FAIL(step.recipe.label.name << " shares memory");
      }
    }
  }
}

TEST_CASE("a norm reads x ahead of the launch before it only if x is the caller's") {
  const auto reads_ahead = [](const Params& params) {
    SizeValues sizes;
    const Problem problem = Problem::make(Registry(op_library()).op("rms_norm"), params, &sizes);
    return std::ranges::any_of(typical_plan(problem, sizes, {{90}, TuningBook()}).steps, [](const Step& step) {
      return step.recipe.label.name == "modulate_rows" && flag_of(step.space.statics(), "X_IS_READY");
    });
  };
  CHECK(reads_ahead({{"dtype", bf16}, {"has_cond", true}}));
  CHECK_FALSE(reads_ahead({{"dtype", f32}, {"precision", "bf16"}, {"has_cond", true}}));
}

TEST_CASE("in every op, buffers share memory only if they are never needed together, whichever launch is empty") {
  const TuningBook book({shipped_tuning()});
  std::size_t plans_that_share = 0;
  for (const OpEntry& entry : op_library()) {
    const auto op = entry.make();
    const std::vector<OpCase> cases = op->cases();
    for (std::size_t index = 0; index < cases.size(); index += 4) {
      SizeValues sizes;
      const Problem problem = Problem::make(op, cases[index].params, &sizes);
      CAPTURE(problem.describe(sizes));
      CallSlots slots = slots_for_case(problem, sizes, cases[index]);
      slots[kSmCountSlot] = 132;
      const Plan plan = plan_for(problem, slots, {{90}, book});
      const BufferBytes bytes = place_buffers(plan.buffers, slots);
      std::size_t end_to_end = 0;
      for (const PlanBuffer& buffer : plan.buffers) {
        const std::int64_t size = round_up(buffer.bytes.evaluate(slots.data()), PlanBuffer::kAlignment);
        CHECK(static_cast<std::size_t>(slots[buffer.slot] + size) <=
              (buffer.prepared ? bytes.prepared : bytes.scratch));
        end_to_end += static_cast<std::size_t>(size);
      }
      CHECK(bytes.scratch + bytes.prepared <= end_to_end);
      plans_that_share += bytes.scratch + bytes.prepared < end_to_end ? 1 : 0;
      for (std::size_t skipped = 0; skipped <= plan.steps.size(); ++skipped) check_sharing(plan, slots, skipped);
    }
  }
  CHECK(plans_that_share > 50);
}

}  // namespace
}  // namespace warpkiln::test
