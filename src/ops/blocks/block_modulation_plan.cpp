// One norm of cond serves every layer: each norm's own weight is folded into its matrices, and the gates' products,
// which read cond itself, get its mean and deviation back in their epilogue. Each kind of result is then one product.
#include "ops/blocks/scaled_products.hpp"
#include "ops/described_ops.hpp"
#include "ops/layers/norms.hpp"

namespace warpkiln::detail::block_modulation_plan {
namespace {

using Phase = PlanBuilder::Phase;

/// The packed matrices of all layers, as one.
struct Kind {
  Kind(PlanBuilder& builder, const std::string& tensor, std::int64_t parts, const Address& gains, bool has_sums)
      : layer_columns(parts * integer_of(builder.statics(), "C")),
        columns(integer_of(builder.statics(), "layers") * layer_columns),
        depth(integer_of(builder.statics(), "Cc")),
        weights(builder.buffer(dtype_of(builder.statics(), "dtype"), weight_planes(builder) * columns * depth,
                               Phase::prepare)),
        lengths(builder.buffer(f32, columns, Phase::prepare)),
        sums(has_sums ? builder.buffer(f32, columns, Phase::prepare) : Address()),
        affine(builder.buffer(f32, 2 * columns)) {
    ScaledPacking{tensor, weights, layer_columns * depth, lengths, layer_columns, columns * depth, sums, gains}.launch(
        builder);
  }

  ScaledProduct product(const Address& y, const Address& normed, const Expr& rows, const std::string& form) const {
    return {.y = y,
            .x = normed,
            .weights = weights,
            .rows = rows,
            .columns = columns,
            .depth = depth,
            .affine = affine,
            .form = form,
            .sums = sums};
  }

  std::int64_t layer_columns;
  std::int64_t columns;
  std::int64_t depth;
  Address weights;
  Address lengths;
  Address sums;
  Address affine;
};

void forward(PlanBuilder& builder) {
  const Params& statics = builder.statics();
  const std::int64_t norms = integer_of(statics, "norms");
  const Kind scales(builder, "w_scale", norms, builder.address("cond_norm_weight"), false);
  const Kind shifts(builder, "w_shift", norms, builder.address("cond_norm_weight"), false);
  const Kind gates(builder, "w_gate", 2, {}, true);
  builder.launch("modulation_columns", {{"PARAM_T", statics.at("weight_dtype")}},
                 {{"layers", builder.size("layers")},
                  {"ranges", builder.address("ranges")},
                  {"of_scales", scales.affine},
                  {"of_shifts", shifts.affine},
                  {"of_gates", gates.affine},
                  {"scale_lengths", scales.lengths},
                  {"shift_lengths", shifts.lengths},
                  {"gate_lengths", gates.lengths},
                  {"b_scale", builder.address("b_scale")},
                  {"b_gate", builder.address("b_gate")},
                  {"norm_columns", scales.layer_columns},
                  {"gate_columns", gates.layer_columns},
                  {"depth", gates.depth}});

  const Expr rows = builder.size("B") * builder.size("U");
  const Address cond = readable(builder, "cond", builder.variant("aligned")).address;
  const Address normed = scratch(builder, rows * gates.depth);
  ScaledProduct gating = gates.product(builder.address("gates"), normed, rows, "sigmoid");
  gating.means = builder.buffer(f32, rows);
  gating.bounds = builder.buffer(f32, rows);
  builder.launch("condition_rows", {{"T", statics.at("dtype")}, {"C", gates.depth}},
                 {{"normed", normed},
                  {"means", gating.means},
                  {"deviations", gating.bounds},
                  {"cond", cond},
                  {"eps", eps_argument(builder)},
                  {"rows", rows}});
  scales.product(builder.address("scales"), normed, rows, "sigmoid").launch(builder);
  shifts.product(builder.address("shifts"), normed, rows, "affine").launch(builder);
  gating.launch(builder);
}

}  // namespace

Planner forward_planner() {
  return {{"pack_scaled", "modulation_columns", "condition_rows", "scaled_gemm_hopper", "scaled_gemm_portable",
           "copy_strided"},
          {{"aligned", [](const OpScope& scope) { return all_contiguous(scope, {"cond"}); }}},
          [](const OpScope& scope) { return inference_requirements(scope, scope.size("B") * scope.size("U")); },
          forward};
}

}  // namespace warpkiln::detail::block_modulation_plan
