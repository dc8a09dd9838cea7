#include "ops/pair/triangle_stages.hpp"

#include "ops/layers/gates.hpp"
#include "ops/layers/linear.hpp"

namespace warpkiln::detail {
namespace {

RowGrid padded_grid(const OpScope& scope) {
  const Expr length = scope.size("L");
  return {scope.size("B"), length, length, round_up(length, 16), round_up(length, 16)};
}

Expr is_aligned(const OpScope& scope) { return all_contiguous(scope, {"x", "grad_y"}); }

std::vector<Requirement> requirements(const OpScope& scope) {
  return usual_requirements(scope, padded_grid(scope).rows());
}

}  // namespace

TriangleStages::TriangleStages(PlanBuilder& builder, PlanBuilder::Phase phase)
    : builder_(builder),
      packer_(builder, phase),
      grid_(padded_grid(builder)),
      width_(integer_of(builder.statics(), "C")),
      hidden_(integer_of(builder.statics(), "hidden")),
      residual_(flag_of(builder.statics(), "residual")),
      norm_in_{Norm::of(builder, "layer", "norm_in_"), grid_, width_},
      norm_out_{Norm::of(builder, "layer", "norm_out_"), grid_, hidden_},
      x_(readable(builder, "x", builder.variant("aligned")).address) {}

Planner TriangleStages::planner(Strings templates, void (*plan)(PlanBuilder&)) {
  templates.insert(templates.end(), {"triangle_input", "matmul_hopper", "matmul_portable", "norm_rows",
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

void TriangleStages::launch_fused(const std::string& kernel, Params statics, Arguments arguments, bool affine) {
  statics["T"] = builder_.statics().at("dtype");
  statics.merge(fused_norm_statics(builder_, affine));
  arguments.insert({{"x", x_},
                    {"eps", eps_argument(builder_)},
                    {"rows", rows_},
                    {"length", grid_.inner},
                    {"padded_length", grid_.padded_inner}});
  builder_.launch(kernel, statics, arguments);
}

void TriangleStages::launch_on_input(const std::string& kernel, const PackedWeights& packed, Params statics,
                                     Arguments arguments) {
  const Strided mask = builder_.given("mask");
  arguments.insert({{"weights", packed.weights},
                    {"biases", packed.biases},
                    {"norm_weight", norm_in_.norm.weight},
                    {"norm_bias", norm_in_.norm.bias},
                    {"mask", mask.address}});
  bind_strides(arguments, "mask", {"batch", "outer", "inner"}, mask.strides);
  statics.insert({{"N", 2 * hidden_},
                  {"BIASED", packed.biased},
                  {"MASKED", mask.address.exists()},
                  {"MASK_T", builder_.statics().at(mask.address ? "mask_dtype" : "dtype")}});
  launch_fused(kernel, std::move(statics), std::move(arguments), norm_in_.norm.affine());
}

void TriangleStages::launch_on_output(const std::string& kernel, const PackedWeights& gates,
                                      const PackedWeights& values, Params statics, Arguments arguments) {
  const Strided dropout = builder_.given("dropout_scale");
  arguments.insert({{"t", t_},
                    {"gate_weights", gates.weights},
                    {"gate_biases", gates.biases},
                    {"value_weights", values.weights},
                    {"value_biases", values.biases},
                    {"x_norm_weight", norm_in_.norm.weight},
                    {"x_norm_bias", norm_in_.norm.bias},
                    {"t_norm_weight", norm_out_.norm.weight},
                    {"t_norm_bias", norm_out_.norm.bias}});
  bind_dropout(arguments, dropout);
  statics.insert({{"BIASED", gates.biased || values.biased}, {"DROPOUT", dropout.address.exists()}});
  launch_fused(kernel, std::move(statics), std::move(arguments), norm_in_.norm.affine() || norm_out_.norm.affine());
}

void TriangleStages::offer_raw(const std::string& side, Params& statics, Arguments& arguments) const {
  statics["TAKES_RAW"] = reads_raw_.has_value();
  arguments["raw_gates"] = layer("g_" + side).address.only_if(reads_raw_.value_or(false));
  arguments["raw_values"] = layer("p_" + side).address.only_if(reads_raw_.value_or(false));
}

TriangleStages::Stage TriangleStages::pack_fused_input() {
  const PackedWeights packed = packer_.pair(layer("g_in"), layer("p_in"), round_up(2 * hidden_, packer_.group()),
                                            round_up(width_, packer_.group()), {.depth_in_lane_order = true});
  return [this, packed] {
    Params statics = band_statics(builder_);
    statics["K"] = width_;
    Arguments arguments{{"out", ab_}};
    offer_raw("in", statics, arguments);
    launch_on_input("triangle_input", packed, statics, arguments);
  };
}

std::vector<TriangleStages::Share> TriangleStages::shares() const {
  const std::string& direction = text_of(builder_.statics(), "direction");
  if (direction != "both") return {{0, hidden_, direction == "incoming"}};
  return {{0, hidden_ / 2, false}, {hidden_ / 2, hidden_ / 2, true}};
}

Operand TriangleStages::channels(const Address& channel_major, std::int64_t first) const {
  return {channel_major + first * rows_, grid_.padded_inner};
}

Matmul TriangleStages::product(const Share& share, const Operand& out, const Operand& a, bool transposed_a,
                               const Operand& b, bool transposed_b) const {
  const Expr& side = grid_.padded_inner;
  return {out, a, b, side, side, side, share.count * grid_.batch, transposed_a, transposed_b, true};
}

void TriangleStages::launch_narrowing(const Address& wide) {
  builder_.launch(
      "narrow_columns", {{"C", hidden_}, {"BACKWARD", !wide}},
      {{"narrow", t_}, {"scales", t_scales_}, {"wide", wide}, {"rows", rows_}, {"eps", eps_argument(builder_)}});
}

void TriangleStages::contract(bool rounded) {
  const Address out = contracts_in_f32() ? builder_.buffer(f32, rows_ * hidden_) : t_;
  for (const Share& share : shares()) {
    Matmul contraction = product(share, channels(out, share.first), channels(ab_, share.first), share.incoming,
                                 channels(ab_, hidden_ + share.first), share.incoming);
    contraction.raw_b = !rounded;
    contraction.launch(builder_);
  }
  if (!contracts_in_f32()) return;
  t_scales_ = builder_.buffer(f32, rows_);
  launch_narrowing(out);
}

void TriangleStages::scale_contraction_gradient() {
  if (contracts_in_f32()) launch_narrowing({});
}

}  // namespace warpkiln::detail
