#include "ops/pair/triangle_stages.hpp"

namespace warpkiln::detail {
namespace {

Expr is_aligned(const OpScope& scope) { return all_contiguous(scope, {"x", "grad_y"}); }

std::vector<Requirement> requirements(const OpScope& scope) {
  return usual_requirements(scope, padded_pair_grid(scope).rows());
}

}  // namespace

TriangleStages::TriangleStages(PlanBuilder& builder, PlanBuilder::Phase phase)
    : builder_(builder),
      packer_(builder, phase),
      grid_(padded_pair_grid(builder)),
      width_(integer_of(builder.statics(), "C")),
      hidden_(integer_of(builder.statics(), "hidden")),
      residual_(flag_of(builder.statics(), "residual")),
      norm_in_{Norm::of(builder, "layer", "norm_in_"), grid_, width_},
      norm_out_{Norm::of(builder, "layer", "norm_out_"), grid_, hidden_},
      x_(readable(builder, "x", builder.variant("aligned")).address),
      contraction_(builder, grid_) {}

Planner TriangleStages::planner(Strings templates, void (*plan)(PlanBuilder&)) {
  templates.insert(templates.end(), {"pair_stages", "matmul_hopper", "matmul_portable", "norm_rows",
                                     "gated_gemm_hopper", "gated_gemm_portable", "project_rows", "linear_hopper",
                                     "linear_portable", "gate_rows", "narrow_columns", "pack_weights", "copy_strided"});
  return {std::move(templates), {{"aligned", is_aligned}}, requirements, plan};
}

Operand TriangleStages::buffer(std::int64_t channels) { return {scratch(builder_, rows_ * channels), channels}; }

Address TriangleStages::padded_mask() {
  return padded_copy(builder_, builder_.given("mask"), f32, {grid_.batch, grid_.outer, grid_.inner},
                     {grid_.padded_outer, grid_.padded_inner})
      .address;
}

PairStages TriangleStages::opening(const PlanBuilder& builder) {
  PairStages stages(builder, pair_grid(builder));
  stages.multiply_opening = PairStages::MultiplyOpening::of(builder, "norm_in_");
  return stages;
}

}  // namespace warpkiln::detail
