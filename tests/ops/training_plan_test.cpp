#include <algorithm>

#include "ops/layers/params.hpp"
#include "ops/library.hpp"
#include "plan/memory.hpp"
#include "support/catch.hpp"
#include "tuner/test_data.hpp"

namespace warpkiln::test {
namespace {

using namespace detail;

/// An op's plan for contiguous tensors, on a GPU with 132 SMs.
struct TrainingPlan {
  TrainingPlan(const std::string& op, const Params& params, int sm = 90) {
    SizeValues sizes;
    const Problem problem = Problem::make(Registry(op_library()).op(op), params, &sizes);
    CallSlots slots = problem.definition->typical_slots(problem.statics, sizes);
    slots[kSmCountSlot] = 132;
    const Plan plan = plan_for(problem, slots, {{sm}, TuningBook()});
    workspace = place_buffers(plan.buffers, slots).scratch;
    has_atomics = !plan.atomics_remedy.empty();
    for (const Step& step : plan.steps) {
      kernels.push_back(step.recipe.label.name);
      if (step.space.statics().contains("PASS")) passes.push_back(text_of(step.space.statics(), "PASS"));
    }
  }

  std::ptrdiff_t count(const std::string& kernel) const { return std::ranges::count(kernels, kernel); }

  Strings kernels;
  Strings passes;
  std::size_t workspace = 0;
  bool has_atomics = false;
};

TEST_CASE("a training forward of the triangle attention stays on the fast kernels") {
  const TrainingPlan block("triangle_attention_block", {{"has_q", true},
                                                        {"has_k", true},
                                                        {"has_v", true},
                                                        {"has_bias", true},
                                                        {"has_o", true},
                                                        {"has_statistics", true}});
  CHECK(block.count("pair_stages") == 2);
  CHECK(block.count("attention_hopper") == 1);
  for (const bool fast : {false, true}) {
    const TrainingPlan bare("triangle_attention", {{"has_statistics", true}, {"lse_statistics", fast}});
    CHECK(bare.kernels.back() == (fast ? "attention_hopper" : "attention"));
  }
}

TEST_CASE("a backward repeats its forward's large products only if nothing was saved") {
  for (const bool saved : {false, true}) {
    CHECK(TrainingPlan("triangle_attention_block_backward", {{"has_q", saved}}).count("attention_hopper") ==
          (saved ? 0 : 1));
    CHECK(TrainingPlan("pair_weighted_averaging_backward", {{"has_values", saved}}).count("scatter_matmul_hopper") ==
          (saved ? 2 : 3));
  }
}

TEST_CASE("the attention's backward makes two passes where they fit, and otherwise three") {
  const std::string op = "triangle_attention_backward";
  const Strings three{"queries", "keys", "bias"};
  CHECK(TrainingPlan(op, {}).passes == Strings{"queries", "keys_and_bias"});
  CHECK(TrainingPlan(op, {{"wants_bias", false}}).passes == Strings{"queries", "keys"});
  CHECK(TrainingPlan(op, {{"D", 64}}).passes == three);
  CHECK(TrainingPlan(op, {{"dtype", f32}}).passes == three);
  CHECK(TrainingPlan(op, {}, 80).passes == three);
}

TEST_CASE("only the shared sums of the attention's bias need atomics") {
  for (const std::string op : {"triangle_attention_backward", "triangle_attention_block_backward"}) {
    CHECK(TrainingPlan(op, {}).has_atomics);
    CHECK_FALSE(TrainingPlan(op, {{"deterministic", true}}).has_atomics);
    CHECK_FALSE(TrainingPlan(op, {}, 80).has_atomics);
  }
  CHECK_FALSE(TrainingPlan("triangle_attention_backward", {{"wants_bias", false}}).has_atomics);
}

TEST_CASE("the fused backward of triangle_multiply needs fewer than seven pair tensors") {
  const std::size_t pair_tensor = std::size_t{768} * 768 * 128 * 2;
  CHECK(TrainingPlan("triangle_multiply_backward", {{"L", 768}}).workspace < 7 * pair_tensor);
}

}  // namespace
}  // namespace warpkiln::test
