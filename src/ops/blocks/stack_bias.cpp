#include "ops/described_ops.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/layers/views.hpp"

namespace warpkiln::detail::stack_bias_op {
namespace {

std::vector<TensorSpec> tensors(const Params& /*statics*/) {
  TensorSpec z = logit_bias("Every layer's bias, with the channels last", {"B", "U", "K", "layers", "H"});
  z.name = "z";
  TensorSpec y = logit_bias("The same, as a stack reads it", {"layers", "B", "H", "U", "K"});
  y.name = "y";
  y.role = Role::out;
  y.fill = TensorSpec::Fill::logits;
  return {z, y};
}

reference::Array maths(reference::Tape& tape, const Params& /*params*/, const std::string& /*result*/,
                       const reference::Grid& grid) {
  return tape.read("z", {{3, grid[0]}, {0, grid[1]}, {4, grid[2]}, {1, grid[3]}, 2});
}

OpDescription::Cases cases() {
  std::vector<OpCase> small =
      mix_cases(6, {{"U=1 K=1", "U=77 K=77 layers=5", "B=2 U=100 K=128 layers=3 H=4"},
                    {"bias_dtype=f16", "bias_dtype=bf16", "bias_dtype=f32"},
                    {"", {"", {{"z", unaligned()}, {"y", padded()}}}, {"", {{"y", reversed()}}}}});
  append(small, listed_cases({"U=0"}));
  return {.small = small, .large = listed_cases({"", "U=2400 K=2400"}), .typical = {"layers=2"}};
}

}  // namespace

OpDescription describe() {
  SizeSpec keys = plain_size("K", "Keys of each query", 384);
  keys.max = kMostTokens;
  return {.name = "stack_bias",
          .summary = "Turns the pair biases of a stack from channels last into the layout that it reads",
          .statics = {dtype_param("bias_dtype", "Of both tensors", f16),
                      count_param("layers", "Blocks in the stack", 24, 64), heads_param(16)},
          .sizes = {plain_size("B", "Batch"), plain_size("U", "Queries", 384), keys},
          .tensors = tensors,
          .flops = [](const Params& params) { return amount(params, "B") * amount(params, "U") * amount(params, "K"); },
          .maths = maths,
          .cases = cases};
}

}  // namespace warpkiln::detail::stack_bias_op

namespace warpkiln::detail::stack_bias_plan {

Planner forward_planner() {
  return {{"turn_bias"},
          {},
          [](const OpScope& scope) { return usual_requirements(scope, scope.size("B") * scope.size("U"), {"y"}); },
          [](PlanBuilder& builder) {
            Arguments arguments{{"y", builder.address("y")},  {"z", builder.address("z")},
                                {"batch", builder.size("B")}, {"queries", builder.size("U")},
                                {"keys", builder.size("K")},  {"layers", builder.size("layers")},
                                {"heads", builder.size("H")}};
            bind_strides(arguments, "y", {"layer", "batch", "head", "query", "key"}, builder.tensor("y").strides);
            bind_strides(arguments, "z", {"batch", "query", "key", "layer", "head"}, builder.tensor("z").strides);
            builder.launch("turn_bias", {{"T", builder.statics().at("bias_dtype")}}, arguments);
          }};
}

}  // namespace warpkiln::detail::stack_bias_plan
