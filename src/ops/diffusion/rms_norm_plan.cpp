// A plain norm is one launch of the row core. With cond, the scale and the shift are made once for all samples, and
// applied in the norm's pass over x.
#include "ops/described_ops.hpp"
#include "ops/diffusion/sample_rows.hpp"
#include "ops/layers/linear.hpp"
#include "ops/layers/params.hpp"
#include "ops/layers/products.hpp"

namespace warpkiln::detail::rms_norm_plan {
namespace {

using Phase = PlanBuilder::Phase;

RowNorm plain_norm(const PlanBuilder& builder) {
  return {Norm::of(builder, "rms", ""),
          {builder.size("S"), 1, builder.size("U")},
          integer_of(builder.statics(), "C"),
          builder.variant("aligned")};
}

RowView in_place(const PlanBuilder& builder, const std::string& name) {
  const Strided tensor = builder.given(name);
  return {tensor.address, {tensor.stride(0), 0, tensor.stride(1), tensor.stride(2)}};
}

Modulation modulation(const PlanBuilder& builder) { return {integer_of(builder.statics(), "C"), "one_plus", "rms"}; }

void forward(PlanBuilder& builder) {
  if (!builder.given("cond")) {
    return plain_norm(builder).forward(builder, in_place(builder, "y"), in_place(builder, "x"));
  }
  WeightPacker packer(builder, Phase::prepare, builder.variant("plain_weights"));
  const Linear layers(packer, {Weight::of(builder, "w_scale"), Weight::of(builder, "w_shift")}, kPairedBandBytes);
  std::optional<Linear> to_gate;
  if (builder.given("w_gate")) to_gate = Linear(packer, {Weight::of(builder, "w_gate")}, kPairedBandBytes);
  packer.launch();

  const Expr rows = shared_row_count(builder);
  const Address cond = contiguous_input(builder, "cond");
  const std::int64_t stride = layers.width();
  const Address both = scratch(builder, rows * stride);
  if (to_gate && builder.given("gate")) to_gate->run(builder, builder.address("gate"), cond, rows);
  layers.run(builder, both, cond, rows);
  modulation(builder).forward(builder, builder.address("y"), contiguous_input(builder, "x"), {both, stride},
                              both + layers.part_width());
}

void backward(PlanBuilder& builder) {
  if (!builder.given("cond")) {
    return plain_norm(builder).backward(builder, in_place(builder, "grad_x"), in_place(builder, "x"),
                                        in_place(builder, "grad_y"));
  }
  const Weight scale = Weight::of(builder, "w_scale");
  const Address grad_gate = contiguous_input(builder, "grad_gate");
  WeightPacker packer(builder, Phase::run, builder.variant("plain_weights"));
  const Linear to_scale(packer, {scale}, kPairedBandBytes);
  const Linear to_cond = Linear::transposed(packer, {scale, Weight::of(builder, "w_shift")}, 2 * scale.rows);
  std::optional<Linear> from_gate;
  if (grad_gate) from_gate = Linear::transposed(packer, {Weight::of(builder, "w_gate")}, scale.rows);
  packer.launch();

  const Expr rows = shared_row_count(builder);
  const Operand cond{contiguous_input(builder, "cond"), scale.columns};
  const Operand scales{scratch(builder, rows * scale.rows), scale.rows};
  // Nothing else rounds the shift's gradient, so a sum over the samples in 16 bits would double its error.
  Modulation modulated = modulation(builder);
  modulated.keeps_remainders = !builder.variant("per_sample") && element_bytes(builder) == 2;
  const int terms = modulated.keeps_remainders ? 2 : 1;
  const Operand grads{scratch(builder, terms * rows * 2 * scale.rows), 2 * scale.rows};
  const Address x = contiguous_input(builder, "x");
  to_scale.run(builder, scales.address, cond.address, rows);
  modulated.backward(builder, wanted(builder, "x"), x, contiguous_input(builder, "grad_y"), scales, grads,
                     grads.address + scale.rows);
  if (const Address grad_cond = wanted(builder, "cond")) {
    const Address through_gate = from_gate ? scratch(builder, rows * scale.columns) : Address();
    if (from_gate) from_gate->run(builder, through_gate, grad_gate, rows);
    to_cond.run(builder, grad_cond, grads.address, rows, through_gate);
  }
  Totals totals = layer_gradient_parts(builder, {{"w_scale", "", scale.rows}, {"w_shift", "", scale.rows}}, grads, cond,
                                       rows, scale.columns, terms);
  // A sum over no rows writes the zeros that an unused gate leaves.
  totals.add(layer_gradient_parts(builder, {{"w_gate", "", scale.rows}}, {grad_gate, scale.rows}, cond,
                                  from_gate ? rows : 0, scale.columns));
  totals.launch(builder);
}

}  // namespace

Planner forward_planner() {
  return {with_layer_templates({"norm_rows", "modulate_rows"}, false), conditioned_variants(), sample_requirements,
          forward};
}

Planner backward_planner() {
  return {with_layer_templates({"norm_rows_backward", "modulate_rows_backward"}, true), conditioned_variants(),
          sample_requirements, backward};
}

}  // namespace warpkiln::detail::rms_norm_plan
