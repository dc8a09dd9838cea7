// One launch, which takes its inputs where they are if their heads are aligned.
#include "ops/diffusion/planners.hpp"
#include "ops/diffusion/sample_rows.hpp"

namespace warpkiln::detail {
namespace {

Strings variant_tests(const Params& statics, const Planner::Tensors& tensors) {
  return {all_rows_aligned(statics, tensors, {"x", "grad_y"}), all_rows_aligned(statics, tensors, {"cos", "sin"})};
}

std::vector<Requirement> requirements(const Params& statics, const Planner::Tensors& tensors) {
  return usual_requirements(statics, tensors, "S * U * H");
}

void launch(PlanBuilder& builder, bool backward) {
  const Params& op = builder.statics();
  const bool normed = text_of(op, "norm") == "rms";
  const auto input = [&](const std::string& name) { return readable(builder, name, builder.variant("aligned")); };
  const std::string out = given(builder, backward ? "grad_x" : "y");
  if (out == kNull) return;
  PlanBuilder::Bindings bindings = with_samples({{"out", out}, {"heads", "S * U * H"}, {"eps", eps_argument(builder)}});
  const auto bind = [&](const std::string& name, const Strided& tensor, const Strings& axes) {
    bindings[name] = tensor.address;
    bind_strides(bindings, name, axes, tensor.strides);
  };
  bind("in", input(backward ? "grad_y" : "x"), {"sample", "row", "head"});
  bind("x", backward && normed ? input("x") : Strided(), {"sample", "row", "head"});
  for (const char* name : {"cos", "sin"}) bind(name, view_of(builder, name), {"batch", "row", "pair"});
  builder.launch("rotate_heads",
                 {{"T", op.at("dtype")},
                  {"TABLE_T", op.at("table_dtype")},
                  {"H", op.at("H")},
                  {"D", op.at("D")},
                  {"HALF", op.at("half")},
                  {"ALIGNED_TABLES", builder.variant("tables_aligned")},
                  {"NORMED", normed},
                  {"BACKWARD", backward}},
                 bindings);
}

Planner planner_of(void (*build)(PlanBuilder&)) {
  return {{"rotate_heads", "copy_strided"}, {"aligned", "tables_aligned"}, variant_tests, requirements, build};
}

}  // namespace

Planner rope_planner() {
  return planner_of([](PlanBuilder& builder) { launch(builder, false); });
}

Planner rope_backward_planner() {
  return planner_of([](PlanBuilder& builder) { launch(builder, true); });
}

}  // namespace warpkiln::detail
