// The samples of a batch are the attention core's rows, so they share one bias. The mask is added inside the core.
#include "ops/described_ops.hpp"
#include "ops/layers/pair_projection.hpp"
#include "ops/pair/gated_attention.hpp"

namespace warpkiln::detail::attention_pair_bias_plan {
namespace {

using Phase = PlanBuilder::Phase;

RowGrid pair_grid(const OpScope& scope) { return {scope.size("B"), scope.size("U"), scope.size("V")}; }

Expr singles_are_aligned(const OpScope& scope) {
  return all_contiguous(scope, {"s", "grad_y"}) && all_rows_aligned(scope, {"q", "k", "v"});
}

Expr pairs_are_aligned(const OpScope& scope) { return all_rows_aligned(scope, {"z"}); }

std::vector<Requirement> requirements(const OpScope& scope) {
  return usual_requirements(scope, max(scope.size("S") * scope.size("U"), pair_grid(scope).rows()));
}

/// z where the kernels can read it. A projection may stay narrower than s.
Strided pairs_of(PlanBuilder& builder) {
  const View z = builder.tensor("z");
  const DType to = dtype_of(builder.statics(), "dtype");
  if (z.dtype() == to || to == f32) return readable(builder, "z", builder.variant("pairs_aligned"));
  return padded_copy(builder, z, to, z.shape, {z.shape[2], round_up(z.shape[3], 8)});
}

class AttentionPairBias {
 public:
  AttentionPairBias(PlanBuilder& builder, Phase phase)
      : builder_(builder),
        packer_(builder, phase),
        z_(pairs_of(builder)),
        module_{readable(builder, "s", builder.variant("aligned")).address, builder.size("S") * builder.size("U"),
                norm(builder.address("w_q").exists(), "s_norm_"), flag_of(builder.statics(), "residual")} {
    module_.q_norm = norm(flag_of(builder.statics(), "norm_q"), "q_norm_");
    module_.k_norm = norm(flag_of(builder.statics(), "norm_k"), "k_norm_");
    const Expr samples = builder.size("S") / max(grid_.batch, 1);
    module_.heads_of = [this, samples](const Operand& rows) {
      return as_samples({rows.address, {grid_.outer * rows.row_stride, builder_.size("D"), rows.row_stride}}, samples);
    };
    Attention& attention = module_.attention;
    attention = {.batch = grid_.batch, .rows = samples, .queries = grid_.outer, .keys = grid_.inner};
    attention.q = as_samples(readable(builder, "q", builder.variant("aligned")), samples);
    attention.k = as_samples(readable(builder, "k", builder.variant("aligned")), samples);
    attention.v = as_samples(readable(builder, "v", builder.variant("aligned")), samples);
    attention.mask_with(sample_mask(builder, samples), true);
    if (!flag_of(builder.statics(), "projected")) {
      attention.bias_in_base_2 = true;
      bias_.emplace(packer_, Weight::of(builder, "w_z", "b_z"), norm(true, "z_norm_"));
    }
  }

  void forward() {
    module_.forward(builder_, packer_, [this] { return make_bias({}); });
  }

  void backward() {
    const Address grad_z = wanted(builder_, "z");
    const Norm pair_norm = norm(true, "z_norm_");
    std::optional<PairProjectionBackward> projection;
    if (bias_) projection.emplace(packer_, "w_z", "b_z", pair_norm);
    const auto take = [&](LogitGradients gradients, const Operand& /*grads*/) {
      gradients.extra = as_logits(builder_.given("grad_projection"));
      if (projection) return projection->run(builder_, grid_, {z_.address, z_.strides}, gradients, grad_z);
      gradients.gather(builder_, grid_, heads_last(builder_.given("grad_z")));
    };
    const bool wants_bias = grad_z || wanted(builder_, "w_z") || wanted(builder_, "b_z") || pair_norm.wants_gradients();
    module_.backward(
        builder_, packer_, [&] { return make_bias(grad_z); }, {wants_bias, "", take},
        readable(builder_, "grad_y", builder_.variant("aligned")).address, wanted(builder_, "s"));
  }

 private:
  Norm norm(bool applies, const std::string& prefix) const {
    return applies ? Norm::of(builder_, text_of(builder_.statics(), "norm"), prefix) : Norm();
  }

  Strided make_bias(const Address& spare) {
    if (!bias_) return z_;
    return bias_->run_for_attention(builder_, grid_, {z_.address, z_.strides}, as_logits(builder_.given("projection")),
                                    spare);
  }

  PlanBuilder& builder_;
  WeightPacker packer_;
  RowGrid grid_ = pair_grid(builder_);
  Strided z_;
  GatedAttention module_;
  std::optional<PairProjection> bias_;
};

}  // namespace

Planner forward_planner() {
  return {gated_attention_templates({}, false),
          {{"aligned", singles_are_aligned}, {"pairs_aligned", pairs_are_aligned}},
          requirements,
          [](PlanBuilder& builder) { AttentionPairBias(builder, Phase::prepare).forward(); }};
}

Planner backward_planner() {
  return {gated_attention_templates({"pair_logits_backward", "unfold_norm"}, true),
          {{"aligned", singles_are_aligned}, {"pairs_aligned", pairs_are_aligned}},
          requirements,
          [](PlanBuilder& builder) { AttentionPairBias(builder, Phase::run).backward(); }};
}

}  // namespace warpkiln::detail::attention_pair_bias_plan
