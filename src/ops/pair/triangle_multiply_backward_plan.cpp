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
    const Places places = lay_out();
    input.x = x_;
    input.multiply_opening->ab = contraction_.ab;
    input.launch(builder_);
    contraction_.forward(true);

    Totals totals;
    const Operand grad_gate = buffer(width_);
    const Parts of_output = norm_parts(norm_out_, blocks_for(rows_), totals);
    launch_on_output("triangle_output_backward", gates, values, {{"K", width_}, {"C", hidden_}},
                     {{"m", places.m.address},
                      {"grad_gate", grad_gate.address},
                      {"grad_value", places.grad_value.address},
                      {"parts", of_output.address},
                      {"blocks", of_output.slices},
                      {"grad_y", grad_y_}});
    totals.add(output_layer_parts(places.grad_value, places.m));
    const Address second_half = places.grad_ab + rows_ * hidden_;
    contraction_.backward(swaps_halves() ? second_half : places.grad_ab, swaps_halves() ? places.grad_ab : second_half);

    const Exprs slabs{first_slab(), rows_ - first_slab()};
    const Parts of_input = norm_parts(norm_in_, blocks_for(slabs[0]) + blocks_for(slabs[1]), totals);
    SlabGradients of_layers(builder_, input_layers(), slabs, width_);
    Expr begin = 0;
    for (const Expr& count : slabs) {
      launch_on_input("triangle_input_backward", pairs,
                      {{"C", width_}, {"RESIDUAL", residual_}, {"SWAPPED", swaps_halves()}},
                      {{"grad_x", wanted(builder_, "x")},
                       {"grads", places.grads.address},
                       {"n", places.n.address},
                       {"parts", of_input.address + blocks_for(begin) * of_input.width},
                       {"blocks", blocks_for(count)},
                       {"grad_out", places.grad_ab},
                       {"grad_out_gate", grad_gate.address},
                       {"residual", residual_ ? grad_y_ : Address()},
                       {"gate_weights", gates.weights},
                       {"begin", begin},
                       {"end", begin + count}});
      of_layers.add(places.grads, places.n);
      begin = begin + count;
    }
    totals.add(of_layers.totals());
    totals.launch(builder_);
  }

  /// The gradient of b then lies before a, and that of a in its place. The kernel reads chunks of 64 channels.
  bool swaps_halves() const { return hidden_ % 64 == 0; }
  Expr blocks_for(const Expr& rows) const { return min(ceil_div(rows, 64), builder_.sm_count()); }
  /// Half of the rows, rounded up to whole turns of all warpgroups.
  Expr first_slab() const { return min(rows_, round_up(rows_ / 2, 128 * max(1, builder_.sm_count()))); }

  /// The fused plan's tensors follow each other through one buffer, in three phases:
  ///
  ///   m       | a      | b | t      | grad_value
  ///   grad_b  | grad_a | b | grad_t
  ///   grad_b  | grad_a | one slab of grads and of n
  struct Places {
    Operand m;
    Operand grad_value;
    Address grad_ab;
    Operand grads;
    Operand n;
  };

  Places lay_out() {
    const Expr plane = rows_ * hidden_;
    const Expr a = swaps_halves() ? plane : 2 * plane;
    const Expr after_t = a + 3 * plane;
    const std::int64_t grads_width = 4 * hidden_ + width_;
    const Expr n = 2 * plane + first_slab() * grads_width;
    const std::int64_t beside_t = std::max(width_, contraction_.sums_in_f32() ? 2 * hidden_ : 0);
    const Address start = scratch(builder_, max(after_t + rows_ * beside_t, n + first_slab() * width_));
    contraction_.ab = start + a;
    contraction_.t = start + (a + 2 * plane);
    contraction_.wide_sums = (start + after_t).as(f32);
    return {{start, hidden_}, {start + after_t, width_}, start, {start + 2 * plane, grads_width}, {start + n, width_}};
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
    const Address grad_ab = scratch(builder_, rows_ * 2 * hidden_);
    contraction_.backward(grad_ab, grad_ab + rows_ * hidden_);
    gated.backward(builder_, grads, n.address, grad_ab, rows_, mask);
    const Totals of_input = layer_gradient_parts(builder_, input_layers(), grads, n, rows_, width_);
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
  Parts norm_parts(const RowNorm& norm, const Expr& blocks, Totals& totals) {
    Parts parts{blocks, 2 * norm.width};
    parts.reserve(builder_);
    totals.add(parts, norm.norm.grad_weight, 0, norm.width);
    totals.add(parts, norm.norm.grad_bias, norm.width, norm.width);
    return parts;
  }

  Totals output_layer_parts(const Operand& grad_value, const Operand& m) {
    return layer_gradient_parts(builder_, {{"p_out_weight", "p_out_bias", width_}}, grad_value, m, rows_, hidden_);
  }

  std::vector<Layer> input_layers() const {
    return {{"g_in_weight", "g_in_bias", 2 * hidden_},
            {"p_in_weight", "p_in_bias", 2 * hidden_},
            {"g_out_weight", "g_out_bias", width_}};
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
