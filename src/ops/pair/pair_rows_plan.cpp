#include "ops/described_ops.hpp"
#include "ops/pair/pair_stages.hpp"

namespace warpkiln::detail::pair_rows_plan {
namespace {

std::vector<Requirement> requirements(const OpScope& scope) {
  std::vector<Requirement> all = usual_requirements(scope, padded_pair_grid(scope).rows(), {"logits", "bias"});
  for (const std::string name : {"x", "t", "o"})
    all.push_back({all_contiguous(scope, {name}), name + " must be contiguous, and aligned to 16 bytes"});
  return all;
}

void plan(PlanBuilder& builder) {
  PairStages stages(builder, pair_grid(builder));
  stages.x_is_packed = flag_of(builder.statics(), "packed_x");
  stages.y_is_packed = flag_of(builder.statics(), "packed_y");
  if (builder.given("t")) stages.closing = PairStages::Closing::of_multiply(builder, "closing_norm_");
  if (builder.given("o")) stages.closing = PairStages::Closing::of_attention(builder, "closing_norm_");
  if (stages.closing) stages.closing->operand = builder.address(stages.closing->multiplies ? "t" : "o");
  if (builder.given("w_a")) stages.transition = PairStages::Transition::of(builder, "transition_norm_");
  if (builder.given("logits")) {
    stages.logits = {Norm::of(builder, "layer", "logits_norm_"), Weight::of(builder, "logits_weight", "logits_bias"),
                     builder.given("logits")};
  }
  if (builder.given("ab"))
    stages.multiply_opening.emplace(PairStages::MultiplyOpening::of(builder, "opening_norm_")).ab =
        builder.address("ab");
  if (builder.given("q")) {
    auto& opening = stages.attention_opening.emplace(PairStages::AttentionOpening::of(builder, "opening_norm_"));
    opening.planes = {builder.address("q"), builder.address("k"), builder.address("v")};
    opening.bias = builder.given("bias");
  }
  WeightPacker packer(builder, PlanBuilder::Phase::prepare);
  stages.pack(packer);
  packer.launch();
  stages.launch(builder, builder.is_prepared());
}

}  // namespace

Planner forward_planner() {
  return {{"pair_stages", "pack_weights"}, {}, requirements, plan, [](const PlanBuilder& /*builder*/) { return true; }};
}

}  // namespace warpkiln::detail::pair_rows_plan
