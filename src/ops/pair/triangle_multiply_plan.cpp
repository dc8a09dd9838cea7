// The contraction is a batched product of [L, L] matrices, one for each channel. Between the first norm and the last
// gate, both token axes are padded with zeros to a multiple of 16, so that every length is an aligned one.
#include "base/fail.hpp"
#include "ops/common/gated_layers.hpp"
#include "ops/common/gates.hpp"
#include "ops/common/linear.hpp"
#include "ops/common/products.hpp"
#include "ops/pair/planners.hpp"

namespace warpkiln::detail {
namespace {

using Bindings = PlanBuilder::Bindings;
using Phase = PlanBuilder::Phase;

constexpr const char* kPadded = "round_up(L, 16)";

RowGrid padded_grid() { return {"B", "L", "L", kPadded, kPadded}; }

Strings variant_tests(const Params& statics, const Planner::Tensors& tensors) {
  return {all_contiguous(statics, tensors, {"x", "grad_y"})};
}

std::vector<Requirement> requirements(const Params& statics, const Planner::Tensors& tensors) {
  return usual_requirements(statics, tensors, padded_grid().rows());
}

class TriangleMultiply {
 public:
  TriangleMultiply(PlanBuilder& builder, Phase phase)
      : builder_(builder),
        packer_(builder, phase),
        width_(integer_of(builder.statics(), "C")),
        hidden_(integer_of(builder.statics(), "hidden")),
        residual_(flag_of(builder.statics(), "residual")),
        norm_in_{Norm::of(builder, "layer", "norm_in_"), grid_, width_},
        norm_out_{Norm::of(builder, "layer", "norm_out_"), grid_, hidden_},
        x_(readable(builder, "x", builder.variant("aligned")).address) {}

  void forward() {
    // Where a stage is not fused, it keeps its own intermediates in whichever of these is free.
    const bool fused_input = fits_bands(builder_, width_);
    const bool fused_output = fits_bands(builder_, hidden_) && fits_bands(builder_, width_ + hidden_, 1024);
    const std::string channels = fused_input && fused_output ? "hidden" : "max(C, hidden)";
    buffer("ab", "2 * " + channels);
    buffer("t", channels);
    const Stage input = fused_input ? pack_fused_input() : pack_input("t");
    const Stage output = fused_output ? pack_fused_output() : pack_output();
    packer_.launch();
    input();
    contract(fused_input);
    output();
  }

  void backward() {
    const std::string grad_y = readable(builder_, "grad_y", builder_.variant("aligned")).address;
    const GatedLayers gated = gated_input();
    const Linear to_gate(packer_, {layer("g_out")});
    const Linear to_value(packer_, {layer("p_out")});
    const Linear from_value = Linear::transposed(packer_, {layer("p_out")}, width_);
    const Linear to_input =
        Linear::transposed(packer_, {layer("g_in"), layer("p_in"), layer("g_out")}, 4 * hidden_ + width_);
    packer_.launch();

    const std::string mask = padded_mask();
    const Operand n = buffer("n", "C");
    const Operand m = buffer("m", "hidden");
    const Operand gate{buffer("gate", "max(C, hidden)").address, "C"};
    const Operand value = buffer("value", "C");
    buffer("ab", "2 * hidden");
    buffer("t", "hidden");
    norm_in_.forward(builder_, RowView::with_padding(grid_, n), unpadded(x_));
    gated.forward(builder_, "ab", n.address, rows_, mask);
    to_gate.run(builder_, gate.address, n.address, rows_);
    contract(false);
    const RowView t = RowView::channel_major(grid_, "t");
    norm_out_.forward(builder_, RowView::with_padding(grid_, m), t);
    to_value.run(builder_, value.address, m.address, rows_);

    // From here on, gradients take the place of what is no longer needed.
    const Operand grads = buffer("grads", "4 * hidden + C");
    RowGate{grid_, width_, gate, value, view_of(builder_, "dropout_scale")}.backward(
        builder_, {advanced(grads.address, "4 * hidden"), grads.row_stride}, value.address, grad_y);
    const Totals of_output =
        layer_gradient_parts(builder_, {{"p_out_weight", "p_out_bias", width_}}, value, m, rows_, hidden_);
    from_value.run(builder_, gate.address, value.address, rows_);
    norm_out_.backward(builder_, t, t, RowView::with_padding(grid_, {gate.address, "hidden"}), kNull, of_output);
    buffer("grad_ab", "2 * hidden");
    contract_backward();
    gated.backward(builder_, grads, n.address, "grad_ab", rows_, mask);
    const Totals of_input = layer_gradient_parts(builder_,
                                                 {{"g_in_weight", "g_in_bias", 2 * hidden_},
                                                  {"p_in_weight", "p_in_bias", 2 * hidden_},
                                                  {"g_out_weight", "g_out_bias", width_}},
                                                 grads, n, rows_, width_);
    to_input.run(builder_, value.address, grads.address, rows_);
    norm_in_.backward(builder_, unpadded(wanted(builder_, "x")), unpadded(x_), RowView::with_padding(grid_, value),
                      residual_ ? grad_y : kNull, of_input);
  }

 private:
  /// Launches that wait until the weights are packed.
  using Stage = std::function<void()>;
  /// Some of the hidden channels, and the way they are contracted.
  struct Share {
    std::int64_t first;
    std::int64_t count;
    bool incoming;
  };

  Weight layer(const std::string& name) const { return Weight::of(builder_, name + "_weight", name + "_bias"); }
  RowView unpadded(const std::string& address) const { return RowView::plain(grid_, {address, "C"}); }
  GatedLayers gated_input() { return {packer_, layer("g_in"), layer("p_in"), {.channel_major = true}}; }

  Operand buffer(const std::string& name, const std::string& channels) {
    return {scratch(builder_, name, fmt::format("{} * ({})", rows_, channels)), channels};
  }

  std::string padded_mask() {
    const Strided mask = view_of(builder_, "mask");
    const DType dtype = mask.address != kNull ? dtype_of(builder_.statics(), "mask_dtype") : f32;
    return padded_copy(builder_, "padded_mask", mask, dtype, f32, {"B", "L", "L"}, {kPadded, kPadded}).address;
  }

  void launch_fused(const std::string& kernel, Params statics, Bindings bindings, bool affine) {
    statics.merge(band_statics(builder_));
    statics.merge(fused_norm_statics(builder_, affine));
    bindings.insert({{"x", x_},
                     {"eps", real_argument(real_of(builder_.statics(), "eps"))},
                     {"rows", rows_},
                     {"length", "L"},
                     {"padded_length", kPadded}});
    builder_.launch(kernel, statics, bindings);
  }

  Stage pack_fused_input() {
    const PackedWeights packed = packer_.pair(layer("g_in"), layer("p_in"), round_up(2 * hidden_, packer_.group()),
                                              round_up(width_, packer_.group()), {.depth_in_lane_order = true});
    return [this, packed] {
      const Strided mask = view_of(builder_, "mask");
      Bindings bindings{{"out", "ab"},
                        {"weights", packed.weights},
                        {"biases", packed.biases},
                        {"norm_weight", norm_in_.norm.weight},
                        {"norm_bias", norm_in_.norm.bias},
                        {"mask", mask.address}};
      bind_strides(bindings, "mask", {"batch", "outer", "inner"}, mask.strides);
      launch_fused("triangle_input",
                   {{"K", width_},
                    {"N", 2 * hidden_},
                    {"BIASED", packed.biased},
                    {"MASKED", mask.address != kNull},
                    {"MASK_T", builder_.statics().at(mask.address != kNull ? "mask_dtype" : "dtype")}},
                   bindings, norm_in_.norm.affine());
    };
  }

  Stage pack_input(const std::string& spare) {
    return [this, spare, gated = gated_input()] {
      norm_in_.forward(builder_, RowView::with_padding(grid_, {spare, "C"}), unpadded(x_));
      gated.forward(builder_, "ab", spare, rows_, padded_mask());
    };
  }

  Stage pack_fused_output() {
    const std::int64_t width = round_up(width_, packer_.group());
    const PackedWeights gates = packer_.stack({layer("g_out")}, width, width, Packing::for_bands());
    const PackedWeights values =
        packer_.stack({layer("p_out")}, width, round_up(hidden_, packer_.group()), {.output_in_lane_order = true});
    return [this, gates, values] {
      const Strided dropout = view_of(builder_, "dropout_scale");
      Bindings bindings{{"y", "y"},
                        {"t", "t"},
                        {"gate_weights", gates.weights},
                        {"gate_biases", gates.biases},
                        {"value_weights", values.weights},
                        {"value_biases", values.biases},
                        {"x_norm_weight", norm_in_.norm.weight},
                        {"x_norm_bias", norm_in_.norm.bias},
                        {"t_norm_weight", norm_out_.norm.weight},
                        {"t_norm_bias", norm_out_.norm.bias}};
      bind_dropout(bindings, dropout);
      launch_fused("triangle_output",
                   {{"C", width_},
                    {"HIDDEN", hidden_},
                    {"BIASED", gates.biased || values.biased},
                    {"RESIDUAL", residual_},
                    {"DROPOUT", dropout.address != kNull}},
                   bindings, norm_in_.norm.affine() || norm_out_.norm.affine());
    };
  }

  Stage pack_output() {
    return [this, to_gate = Linear(packer_, {layer("g_out")}), to_value = Linear(packer_, {layer("p_out")})] {
      const Operand gate{advanced("ab", rows_ + " * C"), "C"};
      norm_out_.forward(builder_, RowView::with_padding(grid_, {"ab", "hidden"}), RowView::channel_major(grid_, "t"));
      to_value.run(builder_, "t", "ab", rows_);
      norm_in_.forward(builder_, RowView::with_padding(grid_, {"ab", "C"}), unpadded(x_));
      to_gate.run(builder_, gate.address, "ab", rows_);
      RowGate{grid_, width_, gate, {"t", "C"}, view_of(builder_, "dropout_scale")}.forward(builder_, "y",
                                                                                           residual_ ? x_ : kNull);
    };
  }

  std::vector<Share> shares() const {
    const std::string& direction = text_of(builder_.statics(), "direction");
    if (direction != "both") return {{0, hidden_, direction == "incoming"}};
    return {{0, hidden_ / 2, false}, {hidden_ / 2, hidden_ / 2, true}};
  }

  Operand channels(const std::string& name, std::int64_t first) const {
    return {advanced(name, fmt::format("{} * {}", first, rows_)), kPadded};
  }

  void multiply(const Share& share, const Operand& out, const Operand& a, bool transposed_a, const Operand& b,
                bool transposed_b, bool raw_b = true) {
    Matmul{out, a, b, kPadded, kPadded, kPadded, fmt::format("{} * B", share.count), transposed_a, transposed_b, raw_b}
        .launch(builder_);
  }

  /// `rounded` says that a and b are ready for TF32.
  void contract(bool rounded) {
    for (const Share& share : shares()) {
      multiply(share, channels("t", share.first), channels("ab", share.first), share.incoming,
               channels("ab", hidden_ + share.first), share.incoming, !rounded);
    }
  }

  void contract_backward() {
    for (const Share& share : shares()) {
      const Operand grad_t = channels("t", share.first);
      const Operand a = channels("ab", share.first);
      const Operand b = channels("ab", hidden_ + share.first);
      const Operand grad_a = channels("grad_ab", share.first);
      const Operand grad_b = channels("grad_ab", hidden_ + share.first);
      if (share.incoming) {
        multiply(share, grad_a, b, false, grad_t, false);
        multiply(share, grad_b, a, false, grad_t, true);
      } else {
        multiply(share, grad_a, grad_t, false, b, true);
        multiply(share, grad_b, grad_t, true, a, true);
      }
    }
  }

  PlanBuilder& builder_;
  WeightPacker packer_;
  RowGrid grid_ = padded_grid();
  std::string rows_ = grid_.rows();
  std::int64_t width_;
  std::int64_t hidden_;
  bool residual_;
  RowNorm norm_in_;
  RowNorm norm_out_;
  std::string x_;
};

Strings templates_with(Strings own) {
  own.insert(own.end(),
             {"matmul_hopper", "matmul_portable", "norm_rows", "gated_gemm_hopper", "gated_gemm_portable",
              "project_rows", "linear_hopper", "linear_portable", "gate_rows", "pack_weights", "copy_strided"});
  return own;
}

}  // namespace

Planner triangle_multiply_planner() {
  return {templates_with({"triangle_input", "triangle_output"}),
          {"aligned"},
          variant_tests,
          requirements,
          [](PlanBuilder& builder) { TriangleMultiply(builder, Phase::prepare).forward(); }};
}

Planner triangle_multiply_backward_planner() {
  return {templates_with({"norm_rows_backward", "sum_rows"}),
          {"aligned"},
          variant_tests,
          requirements,
          [](PlanBuilder& builder) { TriangleMultiply(builder, Phase::run).backward(); }};
}

}  // namespace warpkiln::detail
