// Up to 128 channels, one kernel keeps the hidden channels and the gate in registers. Wider rows take three products,
// the last of which applies the gate.
#include "ops/common/gated_layers.hpp"
#include "ops/common/linear.hpp"
#include "ops/common/params.hpp"
#include "ops/common/products.hpp"
#include "ops/diffusion/planners.hpp"
#include "ops/diffusion/sample_rows.hpp"

namespace warpkiln::detail {
namespace {

using Phase = PlanBuilder::Phase;

class ConditionedTransition {
 public:
  ConditionedTransition(PlanBuilder& builder, Phase phase)
      : builder_(builder),
        packer_(builder, phase, builder.variant("plain_weights")),
        width_(integer_of(builder.statics(), "C")),
        depth_(integer_of(builder.statics(), "Cc")),
        hidden_(integer_of(builder.statics(), "hidden")),
        cond_rows_(shared_row_count(builder)),
        gate_(Weight::of(builder, "w_g", "b_g")),
        x_(contiguous_input(builder, "x")),
        cond_(contiguous_input(builder, "cond")) {}

  void forward() {
    const std::string residual = contiguous_input(builder_, "residual");
    if (std::max(width_, depth_) <= kWidestFused && !has_third()) return launch_fused(residual);
    const GatedLayers up(packer_, weight("w_a"), weight("w_b"), {.silu = true},
                         has_third() ? std::optional(weight("w_c")) : std::nullopt);
    const Linear to_gate(packer_, {gate_}, kNoBands);
    const Linear down(packer_, {weight("w_s")}, kNoBands);
    packer_.launch();
    up.forward(builder_, scratch(builder_, "h", "S * U * hidden"), x_, kSampleRows);
    // The gate takes the SMs that the last wave of the hidden channels leaves idle.
    to_gate.run_detached(builder_, scratch(builder_, "logits", cond_rows_ + " * C"), {cond_, "Cc"},
                         "(S > 0 ? " + cond_rows_ + " : 0)");
    down.run_scaled(builder_, "y", "h", kSampleRows, shared_scale("logits", true), residual);
  }

  void backward() {
    const std::string grad_y = contiguous_input(builder_, "grad_y");
    std::vector<Weight> factors{weight("w_a"), weight("w_b")};
    std::vector<Layer> layers{{"w_a", "", hidden_}, {"w_b", "", hidden_}};
    if (has_third()) {
      factors.push_back(weight("w_c"));
      layers.push_back({"w_c", "", hidden_});
    }
    const std::int64_t width = std::ssize(factors) * hidden_;
    std::vector<PackedWeights> up;
    up.reserve(factors.size());
    for (const Weight& factor : factors) up.push_back(packer_.for_gemm(factor));
    const Linear down(packer_, {weight("w_s")}, kNoBands);
    const Linear to_gate(packer_, {gate_}, kNoBands);
    const Linear to_hidden = Linear::transposed(packer_, {weight("w_s")}, width_);
    const Linear to_input = Linear::transposed(packer_, factors, width);
    const Linear to_cond = Linear::transposed(packer_, {gate_}, width_);
    packer_.launch();

    const Modulation gating{width_, "sigmoid"};
    const Operand logits{scratch(builder_, "logits", cond_rows_ + " * C"), "C"};
    const Operand grad_update{scratch(builder_, "grad_update", "S * U * C"), "C"};
    const std::string stride = std::to_string(width + hidden_);
    const Operand grads{scratch(builder_, "grads_and_h", "S * U * " + stride), stride};
    const Operand h{advanced(grads.address, std::to_string(width)), stride};
    const std::string spare = scratch(builder_, "spare", "S * U * max(hidden, C)");  // grad_h, and then the update.
    to_gate.run(builder_, logits.address, cond_, cond_rows_);
    gating.forward(builder_, grad_update.address, grad_y, logits);
    pass_residual_gradient(builder_, grad_y, "C");
    to_hidden.run(builder_, spare, grad_update.address, kSampleRows);
    launch_hidden_gradients(grads.address, up, spare);

    // These products are independent, and each takes the SMs that those before it leave.
    if (makes_whole_gradients()) {
      to_input.run_strided(builder_, "grad_x", grads, kSampleRows);
      launch_whole_gradients(layers, grads, grad_update, h);
      down.run_detached(builder_, spare, h, kSampleRows);
    } else {
      down.run_strided(builder_, spare, h, kSampleRows);
      if (wanted(builder_, "x") != kNull) to_input.run_detached(builder_, "grad_x", grads, kSampleRows);
      Totals totals = layer_gradient_parts(builder_, layers, grads, {x_, "C"}, kSampleRows, width_, true);
      totals.add(layer_gradient_parts(builder_, {{"w_s", "", width_}}, grad_update, h, kSampleRows, hidden_, true));
      totals.launch(builder_);
    }

    const Operand grad_logits{scratch(builder_, "grad_logits", cond_rows_ + " * C"), "C"};
    gating.backward(builder_, kNull, spare, grad_y, logits, grad_logits);
    if (wanted(builder_, "cond") != kNull) to_cond.run(builder_, "grad_cond", grad_logits.address, cond_rows_);
    layer_gradient_parts(builder_, {{"w_g", "b_g", width_}}, grad_logits, {cond_, "Cc"}, cond_rows_, depth_,
                         wanted(builder_, "cond") != kNull)
        .launch(builder_);
  }

 private:
  static constexpr std::int64_t kWidestFused = 128;
  /// Weights of this many elements have enough tiles between them that their gradients need not be made in slices.
  static constexpr std::int64_t kLeastForWholeGradients = std::int64_t{1} << 20;

  Weight weight(const std::string& name) const { return Weight::of(builder_, name); }
  bool has_third() const { return given(builder_, "w_c") != kNull; }

  void launch_hidden_gradients(const std::string& out, const std::vector<PackedWeights>& up,
                               const std::string& grad_h) {
    Params statics = up.front().gemm_statics(builder_);
    statics.erase("BIAS_T");
    statics.insert({{"T", builder_.statics().at("dtype")},
                    {"PRECISION", product_precision(builder_.statics())},
                    {"K", width_},
                    {"N", hidden_},
                    {"FACTORS", std::ssize(up)}});
    builder_.launch(uses_hopper(builder_) ? "hidden_gradients_hopper" : "hidden_gradients_portable", statics,
                    {{"out", out},
                     {"x", x_},
                     {"w_a", up[0].weights},
                     {"w_b", up[1].weights},
                     {"w_c", up.back().weights},
                     {"grad_h", grad_h},
                     {"rows", kSampleRows}});
  }

  bool makes_whole_gradients() const {
    return uses_hopper(builder_) && builder_.variant("aligned") && wanted(builder_, "x") != kNull &&
           width_ * hidden_ >= kLeastForWholeGradients;
  }

  void launch_whole_gradients(const std::vector<Layer>& layers, Operand grads, const Operand& grad_update,
                              const Operand& h) {
    for (const Layer& layer : layers) {
      if (const std::string out = wanted(builder_, layer.weight); out != kNull) {
        whole_weight_gradient(builder_, out, grads, {x_, "C"}, kSampleRows, "hidden", "C");
      }
      grads.address = advanced(grads.address, "hidden");
    }
    if (const std::string out = wanted(builder_, "w_s"); out != kNull) {
      whole_weight_gradient(builder_, out, grad_update, h, kSampleRows, "C", "hidden");
    }
  }

  void launch_fused(const std::string& residual) {
    const std::int64_t width = std::max<std::int64_t>(64, tile_width(std::max(width_, depth_)));
    const std::int64_t hidden = round_up(hidden_, 64);
    const std::int64_t streamed = hidden + width / 2;
    // The kernel reads these two as one matrix; the packer leaves no gap after whole tiles.
    const std::string up = packer_.pair(weight("w_a"), weight("w_b"), hidden, width, Packing::for_bands()).weights;
    const PackedWeights gate = packer_.stack({gate_}, width, width, Packing::for_bands());
    const std::string down = packer_.stack({weight("w_s")}, width, streamed, Packing::for_bands()).weights;
    packer_.launch();
    Params statics = band_statics(builder_);
    statics.insert({{"C", width_}, {"K", depth_}, {"HIDDEN", streamed}, {"RESIDUAL", residual != kNull}});
    builder_.launch("conditioned_rows", statics,
                    with_samples({{"up_map", up},
                                  {"down_map", down},
                                  {"y", "y"},
                                  {"x", x_},
                                  {"cond", cond_},
                                  {"up", up},
                                  {"down", down},
                                  {"gate_biases", gate.biases},
                                  {"residual", residual}}));
  }

  PlanBuilder& builder_;
  WeightPacker packer_;
  std::int64_t width_;
  std::int64_t depth_;
  std::int64_t hidden_;
  std::string cond_rows_;
  Weight gate_;
  std::string x_;
  std::string cond_;
};

/// Here `aligned` also says that a product can write the gradients of the large weights itself.
Strings backward_variant_tests(const Params& statics, const Planner::Tensors& tensors) {
  Strings tests = conditioned_variant_tests(statics, tensors);
  tests.front() += " && " + all_contiguous(statics, tensors, {"grad_w_a", "grad_w_b", "grad_w_c", "grad_w_s"});
  return tests;
}

}  // namespace

Planner conditioned_transition_planner() {
  return {with_layer_templates({"conditioned_rows", "gated_gemm_hopper", "gated_gemm_portable"}, false),
          {"aligned", "plain_weights", "per_sample"},
          conditioned_variant_tests,
          sample_requirements,
          [](PlanBuilder& builder) { ConditionedTransition(builder, Phase::prepare).forward(); }};
}

Planner conditioned_transition_backward_planner() {
  return {
      with_layer_templates(
          {"modulate_rows", "modulate_rows_backward", "hidden_gradients_hopper", "hidden_gradients_portable"}, true),
      {"aligned", "plain_weights", "per_sample"},
      backward_variant_tests,
      sample_requirements,
      [](PlanBuilder& builder) { ConditionedTransition(builder, Phase::run).backward(); }};
}

}  // namespace warpkiln::detail
