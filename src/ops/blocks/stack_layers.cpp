#include "ops/blocks/stack_layers.hpp"

#include "ops/layers/norms.hpp"

namespace warpkiln::detail {

StackLayers::StackLayers(PlanBuilder& builder)
    : count(integer_of(builder.statics(), "layers")),
      width(integer_of(builder.statics(), "C")),
      hidden(integer_of(builder.statics(), "hidden")),
      factor_count(builder.given("w_c") ? 3 : 2),
      norms(builder.tensor("scales").shape[3].constant().value()),
      rows(builder.size("S") * builder.size("U")),
      samples(builder.size("S") / max(builder.size("B"), 1)),
      x(readable(builder, "x", builder.variant("aligned")).address),
      bias(readable(builder, "bias", builder.variant("aligned_bias"))),
      builder_(builder),
      layer_columns_(6 * width + factor_count * hidden),
      scales_(readable(builder, "scales", builder.variant("aligned")).address),
      shifts_(readable(builder, "shifts", builder.variant("aligned")).address),
      gates_(readable(builder, "gates", builder.variant("aligned")).address),
      lengths_(builder.buffer(f32, count * layer_columns_, PlanBuilder::Phase::prepare)),
      affine_(builder.buffer(f32, 2 * count * layer_columns_)),
      factors_(builder.buffer(f32, count * layer_columns_)),
      logit_factors_(builder.buffer(f32, count)) {}

// The order is that of LayerColumns, in kernel_templates/blocks/layer_columns.cuh.
Strings StackLayers::matrices() const {
  Strings names{"w_q", "w_k", "w_v", "w_g", "w_o", "w_a", "w_b", "w_c", "w_s"};
  if (factor_count == 2) std::erase(names, "w_c");
  return names;
}

std::int64_t StackLayers::column_of(std::int64_t layer, const std::string& matrix) const {
  std::int64_t column = layer * layer_columns_;
  for (const std::string& name : matrices()) {
    if (name == matrix) break;
    column += builder_.tensor(name).shape[1].constant().value();
  }
  return column;
}

ScaledPacking StackLayers::packing(const std::string& matrix, const Address& packed, std::int64_t layer_stride) const {
  ScaledPacking job{matrix, packed, layer_stride, lengths_ + column_of(0, matrix), layer_columns_};
  if (matrix == "w_o" || matrix == "w_s") {
    job.input_lengths = lengths_ + column_of(0, matrix == "w_o" ? "w_v" : "w_a");
    job.input_factors = matrix == "w_o" ? 1 : factor_count;
  }
  return job;
}

void StackLayers::launch_columns() {
  builder_.launch(
      "block_columns",
      {{"PARAM_T", builder_.statics().at("weight_dtype")}, {"C", width}, {"HIDDEN", hidden}, {"FACTORS", factor_count}},
      {{"layers", count},
       {"affine", affine_},
       {"factors", factors_},
       {"logit_factors", logit_factors_},
       {"lengths", lengths_},
       {"b_q", builder_.address("b_q")},
       {"ranges", builder_.address("ranges")},
       {"range_stride", builder_.tensor("ranges").strides[0]}});
}

Arguments StackLayers::modulation(std::int64_t gate, std::int64_t norm) const {
  const View ranges = builder_.tensor("ranges");
  return {{"gates", gates_ + gate * width},       {"scales", scales_ + norm * width},
          {"shifts", shifts_ + norm * width},     {"range", ranges.address + norm / norms * ranges.strides[0]},
          {"range_stride", ranges.strides[0]},    {"gate_stride", count * 2 * width},
          {"norm_stride", count * norms * width}, {"samples", samples},
          {"length", builder_.size("U")},         {"rows", rows},
          {"eps", eps_argument(builder_)}};
}

Planner stack_planner(Strings own, void (*build)(PlanBuilder& builder)) {
  own.insert(own.end(), {"pack_scaled", "block_columns", "copy_strided"});
  return {std::move(own),
          {{"aligned",
            [](const OpScope& scope) {
              return all_contiguous(scope, {"x", "scales", "shifts", "gates"});
            }},
           {"aligned_bias", [](const OpScope& scope) { return all_rows_aligned(scope, {"bias"}); }}},
          [](const OpScope& scope) {
            return inference_requirements(scope, max(scope.size("S"), scope.size("B")) * scope.size("U"));
          },
          build};
}

}  // namespace warpkiln::detail
