// The forward is made again as far as the contraction. On Hopper, 16-bit rows of up to 128 channels then take one
// kernel on each side of the contraction's backward; others take a launch for each step.
#include <algorithm>

#include "ops/described_ops.hpp"
#include "ops/layers/gates.hpp"
#include "ops/layers/linear.hpp"
#include "ops/layers/params.hpp"
#include "ops/pair/triangle_stages.hpp"

namespace warpkiln::detail::triangle_multiply_plan {
namespace {

class TriangleBackward : TriangleStages {
 public:
  explicit TriangleBackward(PlanBuilder& builder)
      : TriangleStages(builder, PlanBuilder::Phase::run),
        grad_y_(readable(builder, "grad_y", builder.variant("aligned")).address) {}

  void plan() {
    if (uses_hopper(builder_) && element_bytes(builder_) == 2 && std::max(width_, hidden_) <= 128) return fused();
    step_by_step();
  }

 private:
  void fused() {
    const std::int64_t width = round_up(width_, 64);
    const Packing packing = Packing::for_bands();
    PairStages input = opening(builder_);
    input.pack(packer_);
    const PackedWeights pairs = packer_.pair(layer("g_in"), layer("p_in"), round_up(2 * hidden_, 64), width, packing);
    const PackedWeights gates = packer_.stack({layer("g_out")}, width, width, packing);
    const PackedWeights values = packer_.stack({layer("p_out")}, width, round_up(hidden_, 64), packing);
    packer_.launch();
    contraction_.reserve();
    input.x = x_;
    input.multiply_opening->ab = contraction_.ab;
    input.launch(builder_);
    contraction_.forward(true);

    Totals totals;
    const Operand grads = buffer(4 * hidden_ + width_);
    const Operand n = buffer(width_);
    const Operand m = buffer(hidden_);
    const Operand grad_value = buffer(width_);
    const Parts of_output = norm_parts(norm_out_, totals);
    launch_on_output("triangle_output_backward", gates, values, {{"K", width_}, {"C", hidden_}},
                     {{"n", n.address},
                      {"m", m.address},
                      {"grad_gate", grads.address + 4 * hidden_},
                      {"grad_gate_stride", grads.row_stride},
                      {"grad_value", grad_value.address},
                      {"parts", of_output.address},
                      {"blocks", of_output.slices},
                      {"grad_y", grad_y_}});
    totals.add(output_layer_parts(grad_value, m));
    const Address grad_ab = contraction_.backward();
    const Parts of_input = norm_parts(norm_in_, totals);
    launch_on_input("triangle_input_backward", pairs, {{"C", width_}, {"RESIDUAL", residual_}},
                    {{"grad_x", wanted(builder_, "x")},
                     {"grads", grads.address},
                     {"parts", of_input.address},
                     {"blocks", of_input.slices},
                     {"grad_out", grad_ab},
                     {"residual", residual_ ? grad_y_ : Address()},
                     {"gate_weights", gates.weights}});
    totals.add(input_layer_parts(grads, n));
    totals.launch(builder_);
  }

  void step_by_step() {
    const GatedLayers gated = gated_input();
    const Linear to_gate(packer_, {layer("g_out")});
    const Linear to_value(packer_, {layer("p_out")});
    const Linear from_value = Linear::transposed(packer_, {layer("p_out")}, width_);
    const Linear to_input =
        Linear::transposed(packer_, {layer("g_in"), layer("p_in"), layer("g_out")}, 4 * hidden_ + width_);
    packer_.launch();

    const Address mask = padded_mask();
    const Operand n = buffer(width_);
    const Operand m = buffer(hidden_);
    const Operand gate = buffer(width_);
    const Operand value = buffer(width_);
    contraction_.reserve();
    norm_in_.forward(builder_, RowView::with_padding(grid_, n), unpadded(x_));
    gated.forward(builder_, contraction_.ab, n.address, rows_, mask);
    to_gate.run(builder_, gate.address, n.address, rows_);
    contraction_.forward(false);
    const RowView t = RowView::channel_major(grid_, contraction_.t);
    norm_out_.forward(builder_, RowView::with_padding(grid_, m), t);
    to_value.run(builder_, value.address, m.address, rows_);

    // The gradients of the value and of t are made in place.
    const Operand grads = buffer(4 * hidden_ + width_);
    RowGate{grid_, width_, gate, value, builder_.given("dropout_scale")}.backward(
        builder_, grads.from_column(4 * hidden_), value.address, grad_y_);
    const Totals of_output = output_layer_parts(value, m);
    const Operand grad_m = buffer(hidden_);
    from_value.run(builder_, grad_m.address, value.address, rows_);
    norm_out_.backward(builder_, t, t, RowView::with_padding(grid_, grad_m), {}, of_output);
    const Address grad_ab = contraction_.backward();
    gated.backward(builder_, grads, n.address, grad_ab, rows_, mask);
    const Totals of_input = input_layer_parts(grads, n);
    const Operand grad_n = buffer(width_);
    to_input.run(builder_, grad_n.address, grads.address, rows_);
    norm_in_.backward(builder_, unpadded(wanted(builder_, "x")), unpadded(x_), RowView::with_padding(grid_, grad_n),
                      residual_ ? grad_y_ : Address(), of_input);
  }

  /// Adds what both fused kernels take.
  void launch_fused(const std::string& kernel, Params statics, Arguments arguments, bool affine) {
    statics["T"] = builder_.statics().at("dtype");
    statics.merge(fused_norm_statics(builder_, affine));
    arguments.insert({{"x", x_},
                      {"eps", eps_argument(builder_)},
                      {"rows", rows_},
                      {"length", grid_.inner},
                      {"padded_length", grid_.padded_inner}});
    builder_.launch(kernel, statics, arguments);
  }

  void launch_on_input(const std::string& kernel, const PackedWeights& packed, Params statics, Arguments arguments) {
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

  void launch_on_output(const std::string& kernel, const PackedWeights& gates, const PackedWeights& values,
                        Params statics, Arguments arguments) {
    const Strided dropout = builder_.given("dropout_scale");
    arguments.insert({{"t", contraction_.t},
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

  /// Room for each block's sums for a norm's weight and bias, which `totals` will add up.
  Parts norm_parts(const RowNorm& norm, Totals& totals) {
    Parts parts{min(ceil_div(rows_, 64), builder_.sm_count()), 2 * norm.width};
    parts.reserve(builder_);
    totals.add(parts, norm.norm.grad_weight, 0, norm.width);
    totals.add(parts, norm.norm.grad_bias, norm.width, norm.width);
    return parts;
  }

  Totals output_layer_parts(const Operand& grad_value, const Operand& m) {
    return layer_gradient_parts(builder_, {{"p_out_weight", "p_out_bias", width_}}, grad_value, m, rows_, hidden_);
  }

  Totals input_layer_parts(const Operand& grads, const Operand& n) {
    return layer_gradient_parts(builder_,
                                {{"g_in_weight", "g_in_bias", 2 * hidden_},
                                 {"p_in_weight", "p_in_bias", 2 * hidden_},
                                 {"g_out_weight", "g_out_bias", width_}},
                                grads, n, rows_, width_);
  }

  Address grad_y_;
};

}  // namespace

Planner backward_planner() {
  return TriangleStages::planner(
      {"triangle_output_backward", "triangle_input_backward", "norm_rows_backward", "sum_rows"},
      [](PlanBuilder& builder) { TriangleBackward(builder).plan(); });
}

}  // namespace warpkiln::detail::triangle_multiply_plan
