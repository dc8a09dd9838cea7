// The ending node differs only in the strides with which the attention and its bias read the rows.
#include "ops/described_ops.hpp"
#include "ops/layers/pair_projection.hpp"
#include "ops/pair/gated_attention.hpp"
#include "ops/pair/pair_attention.hpp"
#include "ops/pair/pair_stages.hpp"

namespace warpkiln::detail::triangle_attention_block_plan {
namespace {

using Phase = PlanBuilder::Phase;

Expr is_aligned(const OpScope& scope) { return all_contiguous(scope, {"x", "grad_y"}); }

std::vector<Requirement> requirements(const OpScope& scope) {
  std::vector<Requirement> all =
      usual_requirements(scope, pair_grid(scope).rows() * (flag_of(scope.statics(), "norm_qk") ? scope.size("H") : 1));
  for (const std::string name : {"q", "k", "v", "o", "statistics"}) {
    if (scope.given(name))
      all.push_back({all_contiguous(scope, {name}), name + " must be contiguous, and aligned to 16 bytes"});
  }
  return all;
}

PairStages opening(const PlanBuilder& builder) {
  PairStages stages(builder, pair_grid(builder));
  stages.attention_opening = PairStages::AttentionOpening::of(builder, "norm_");
  return stages;
}

PairStages closing(const PlanBuilder& builder) {
  PairStages stages(builder, pair_grid(builder));
  stages.closing = PairStages::Closing::of_attention(builder, "norm_");
  return stages;
}

bool can_fuse(const PlanBuilder& builder) {
  return !flag_of(builder.statics(), "norm_qk") && suits_wgmma(builder.statics()) && opening(builder).fit(builder) &&
         closing(builder).fit(builder);
}

class AttentionBlock {
 public:
  AttentionBlock(PlanBuilder& builder, Phase phase)
      : builder_(builder),
        packer_(builder, phase),
        module_{readable(builder, "x", builder.variant("aligned")).address, grid_.rows(),
                Norm::of(builder, "layer", "norm_"), flag_of(builder.statics(), "residual")} {
    if (flag_of(builder.statics(), "norm_qk")) {
      module_.q_norm = Norm::of(builder, "rms", "q_norm_");
      module_.k_norm = Norm::of(builder, "rms", "k_norm_");
      module_.norms_each_head = true;
    }
    module_.heads_of = [&builder](const Operand& rows) { return heads_of_pairs(builder, rows); };
    module_.attention = attention_over_pairs(builder);
    module_.saved = {{builder.address("q"), builder.address("k"), builder.address("v")},
                     builder.address("o"),
                     builder.address("statistics")};
  }

  void forward() {
    if (can_fuse(builder_)) return fused_forward();
    module_.forward(builder_, packer_, [this, make = bias_maker(builder_.address("y"))] { return save_bias(make()); });
  }

  void backward() {
    const auto take = [this](const LogitGradients& of_bias, const Operand& grads) {
      of_bias.gather(builder_, grid_, pairs(grads));
    };
    // Unless L is a multiple of 8, the rows of a saved bias are not aligned. It is small, so it is always copied.
    const auto saved_bias = [this] { return readable(builder_, "bias", false); };
    module_.backward(builder_, packer_, module_.saved.o ? saved_bias : bias_maker(wanted(builder_, "x")),
                     {true, "w_bias", take}, readable(builder_, "grad_y", builder_.variant("aligned")).address,
                     wanted(builder_, "x"));
  }

 private:
  RowView pairs(const Operand& rows) const { return oriented_pairs(builder_, rows); }

  std::function<Strided()> bias_maker(const Address& spare) {
    return [this, spare, bias = PairProjection(packer_, Weight::of(builder_, "w_bias"), module_.norm)] {
      return bias.run_for_attention(builder_, grid_, pairs({module_.x, width_}), {}, spare);
    };
  }

  Strided save_bias(const Strided& bias) {
    if (const auto out = builder_.given("bias"))
      copy_into(builder_, out->address, bias, out->shape, {grid_.outer, grid_.inner});
    return bias;
  }

  Address saved_or_scratch(const Address& saved) { return saved ? saved : scratch(builder_, grid_.rows() * inner_); }

  /// One kernel before the attention, which overwrites q unless that is saved, and one after it.
  void fused_forward() {
    PairStages before = opening(builder_);
    PairStages after = closing(builder_);
    before.pack(packer_);
    after.pack(packer_);
    packer_.launch();
    before.x = after.x = module_.x;
    PairStages::AttentionOpening& made = *before.attention_opening;
    const GatedAttention::Saved& saved = module_.saved;
    for (std::size_t part = 0; part < made.planes.size(); ++part)
      made.planes.at(part) = saved_or_scratch(saved.projections.at(part));
    made.bias = reserve_attention_bias(builder_, grid_);
    before.launch(builder_);
    after.closing->operand = saved.o || saved.projections[0] ? saved_or_scratch(saved.o) : made.planes[0];
    attend_over_pairs(builder_, after.closing->operand, made.planes, save_bias(made.bias), saved.statistics);
    after.launch(builder_, true);
  }

  PlanBuilder& builder_;
  WeightPacker packer_;
  RowGrid grid_ = pair_grid(builder_);
  GatedAttention module_;
  std::int64_t width_ = integer_of(builder_.statics(), "C");
  std::int64_t inner_ = integer_of(builder_.statics(), "H") * integer_of(builder_.statics(), "D");
};

}  // namespace

Planner forward_planner() {
  return {gated_attention_templates({"attention_hopper", "pair_stages", "gate_rows"}, false),
          {{"aligned", is_aligned}},
          requirements,
          [](PlanBuilder& builder) { AttentionBlock(builder, Phase::prepare).forward(); },
          can_fuse};
}

Planner backward_planner() {
  return {
      gated_attention_templates({"attention_hopper", "attention_backward_hopper", "attention_input_backward"}, true),
      {{"aligned", is_aligned}},
      requirements,
      [](PlanBuilder& builder) { AttentionBlock(builder, Phase::run).backward(); }};
}

}  // namespace warpkiln::detail::triangle_attention_block_plan
