// Up to 128 channels, one kernel keeps the hidden channels and the gate in registers. Wider rows take three products,
// the last of which applies the gate.
#include "ops/common/gated_layers.hpp"
#include "ops/common/linear.hpp"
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
    const GatedLayers up = up_layers();
    const Linear to_gate(packer_, {gate_}, kNoBands);
    const Linear down(packer_, {weight("w_s")}, kNoBands);
    packer_.launch();
    up.forward(builder_, scratch(builder_, "h", "S * U * hidden"), x_, kSampleRows);
    // The gate takes the SMs that the last wave of the hidden channels leaves idle.
    to_gate.run_detached(builder_, scratch(builder_, "logits", cond_rows_ + " * C"), cond_,
                         "(S > 0 ? " + cond_rows_ + " : 0)");
    down.run_scaled(builder_, "y", "h", kSampleRows, shared_scale("logits", true), residual);
  }

  void backward() {
    const std::string grad_y = contiguous_input(builder_, "grad_y");
    const GatedLayers up = up_layers();
    std::vector<Weight> factors{weight("w_a"), weight("w_b")};
    std::vector<Layer> layers{{"w_a", "", hidden_}, {"w_b", "", hidden_}};
    if (has_third()) {
      factors.push_back(weight("w_c"));
      layers.push_back({"w_c", "", hidden_});
    }
    const std::int64_t width = std::ssize(factors) * hidden_;
    const Linear down(packer_, {weight("w_s")});
    const Linear to_gate(packer_, {gate_}, kPairedBandBytes);
    const Linear to_hidden = Linear::transposed(packer_, {weight("w_s")}, width_);
    const Linear to_input = Linear::transposed(packer_, factors, width);
    const Linear to_cond = Linear::transposed(packer_, {gate_}, width_);
    packer_.launch();
    pass_residual_gradient(builder_, grad_y, "C");

    const Operand logits{scratch(builder_, "logits", cond_rows_ + " * C"), "C"};
    const Operand grad_logits{scratch(builder_, "grad_logits", cond_rows_ + " * C"), "C"};
    const std::string update = scratch(builder_, "update", "S * U * C");  // Then its gradient.
    const std::string h = scratch(builder_, "h", "S * U * hidden");       // Likewise.
    to_gate.run(builder_, logits.address, cond_, cond_rows_);
    up.forward(builder_, h, x_, kSampleRows);
    down.run(builder_, update, h, kSampleRows);
    Modulation{width_, "sigmoid"}.backward(builder_, update, update, grad_y, logits, grad_logits);
    layer_gradients(builder_, {{"w_g", "b_g", width_}}, grad_logits, {cond_, "Cc"}, cond_rows_, depth_);
    if (wanted(builder_, "cond") != kNull) to_cond.run(builder_, "grad_cond", grad_logits.address, cond_rows_);

    layer_gradients(builder_, {{"w_s", "", width_}}, {update, "C"}, {h, "hidden"}, kSampleRows, hidden_);
    const Operand grads{scratch(builder_, "grads", "S * U * " + std::to_string(width)), std::to_string(width)};
    to_hidden.run(builder_, h, update, kSampleRows);
    up.backward(builder_, grads, x_, h, kSampleRows);
    if (wanted(builder_, "x") != kNull) to_input.run(builder_, "grad_x", grads.address, kSampleRows);
    layer_gradients(builder_, layers, grads, {x_, "C"}, kSampleRows, width_);
  }

 private:
  static constexpr std::int64_t kWidestFused = 128;

  Weight weight(const std::string& name) const { return Weight::of(builder_, name); }
  bool has_third() const { return given(builder_, "w_c") != kNull; }
  GatedLayers up_layers() {
    return {packer_,
            weight("w_a"),
            weight("w_b"),
            {.silu = true},
            has_third() ? std::optional(weight("w_c")) : std::nullopt};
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

}  // namespace

Planner conditioned_transition_planner() {
  return {with_layer_templates({"conditioned_rows", "gated_gemm_hopper", "gated_gemm_portable"}, false),
          {"aligned", "plain_weights", "per_sample"},
          conditioned_variant_tests,
          sample_requirements,
          [](PlanBuilder& builder) { ConditionedTransition(builder, Phase::prepare).forward(); }};
}

Planner conditioned_transition_backward_planner() {
  return {with_layer_templates({"modulate_rows_backward", "gated_gemm_hopper", "gated_gemm_portable"}, true),
          {"aligned", "plain_weights", "per_sample"},
          conditioned_variant_tests,
          sample_requirements,
          [](PlanBuilder& builder) { ConditionedTransition(builder, Phase::run).backward(); }};
}

}  // namespace warpkiln::detail
