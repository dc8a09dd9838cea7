// One linear layer, which fuses the norm where rows fit in registers. A narrow one has its backward in one pass too.
#include "ops/described_ops.hpp"
#include "ops/diffusion/sample_rows.hpp"
#include "ops/layers/linear.hpp"
#include "ops/layers/narrow_backward.hpp"
#include "ops/layers/products.hpp"

namespace warpkiln::detail::layer_norm_linear_plan {
namespace {

using Phase = PlanBuilder::Phase;

std::vector<Requirement> requirements(const OpScope& scope) { return usual_requirements(scope, scope.size("M")); }

void forward(PlanBuilder& builder) {
  WeightPacker packer(builder, Phase::prepare, builder.variant("plain_weights"));
  const Linear layer(packer, {Weight::of(builder, "weight", "bias")});
  packer.launch();
  const Expr rows = builder.size("M");
  const Address x = contiguous_input(builder, "x");
  const Norm norm = Norm::of(builder, "layer", "norm_");
  if (builder.variant("many_rows") && layer.suits_norm_prologue(builder))
    return layer.run_on_core(builder, builder.address("y"), {x, integer_of(builder.statics(), "C")}, rows, {}, norm);
  layer.run(builder, builder.address("y"), x, rows, {}, norm);
}

void backward(PlanBuilder& builder) {
  const Weight weight = Weight::of(builder, "weight");
  const Expr count = builder.size("M");
  const RowNorm norm{Norm::of(builder, "layer", "norm_"), RowGrid::flat(count), weight.columns};
  const auto rows = [&](const Address& address) { return RowView::plain(norm.grid, {address, weight.columns}); };
  const Address x = contiguous_input(builder, "x");
  const Address grad_y = contiguous_input(builder, "grad_y");
  const Layer layer{"weight", "bias", weight.rows};
  if (NarrowBackward::fits(builder, weight)) {
    return NarrowBackward{layer, count, grad_y, x, wanted(builder, "x")}
        .through_norm(builder, norm.norm)
        .launch(builder);
  }
  const bool reaches_norm = wanted(builder, "x") || norm.norm.wants_gradients();
  WeightPacker packer(builder, Phase::run, builder.variant("plain_weights"));
  std::optional<Linear> to_input;
  if (reaches_norm) to_input = Linear::transposed(packer, {weight}, weight.rows);
  packer.launch();

  const Address normed = wanted(builder, "weight") ? scratch(builder, count * weight.columns) : Address();
  if (normed) norm.forward(builder, rows(normed), rows(x));
  Totals totals;
  if (to_input) {
    const Address grad_normed = scratch(builder, count * weight.columns);
    to_input->run(builder, grad_normed, grad_y, count);
    totals = norm.backward_parts(builder, rows(wanted(builder, "x")), rows(x), rows(grad_normed));
  }
  // Last, so that the sums find its parts in L2.
  totals.add(
      layer_gradient_parts(builder, {layer}, {grad_y, weight.rows}, {normed, weight.columns}, count, weight.columns));
  totals.launch(builder);
}

}  // namespace

Planner forward_planner() {
  auto variants = layer_variants();
  variants.push_back({"many_rows", [](const OpScope& scope) { return scope.size("M") >= 128 * 128; }});
  return {with_layer_templates({"norm_rows"}, false), variants, requirements, forward};
}

Planner backward_planner() {
  return {with_layer_templates({"project_rows_backward", "norm_rows", "norm_rows_backward"}, true), layer_variants(),
          requirements, backward};
}

}  // namespace warpkiln::detail::layer_norm_linear_plan
