// The ending node differs only in the strides with which the attention and its bias read the rows.
#include "base/fail.hpp"
#include "ops/common/pair_projection.hpp"
#include "ops/pair/gated_attention.hpp"
#include "ops/pair/planners.hpp"

namespace warpkiln::detail {
namespace {

using Phase = PlanBuilder::Phase;

Strings variant_tests(const Params& statics, const Planner::Tensors& tensors) {
  return {all_contiguous(statics, tensors, {"x", "grad_y"})};
}

std::vector<Requirement> requirements(const Params& statics, const Planner::Tensors& tensors) {
  return usual_requirements(statics, tensors, "B * L * L * (norm_qk ? H : 1)");
}

class AttentionBlock {
 public:
  AttentionBlock(PlanBuilder& builder, Phase phase)
      : builder_(builder),
        packer_(builder, phase),
        module_{readable(builder, "x", builder.variant("aligned")).address, grid_.rows(),
                Norm::of(builder, "layer", "norm_"), flag_of(builder.statics(), "residual")},
        bias_(packer_, Weight::of(builder, "w_bias"), module_.norm) {
    if (flag_of(builder.statics(), "norm_qk")) {
      module_.q_norm = Norm::of(builder, "rms", "q_norm_");
      module_.k_norm = Norm::of(builder, "rms", "k_norm_");
      module_.norms_each_head = true;
    }
    module_.heads_of = [this](const Operand& rows) {
      const Strings strides = pairs(rows).strides;
      return Strided{rows.address, {strides[0], strides[1], "D", strides[2]}};
    };
    module_.attention = {.batch = "B", .rows = "L", .queries = "L", .keys = "L"};
    module_.attention.bias_dtype = dtype_of(builder.statics(), "dtype");
    module_.attention.bias_in_base_2 = true;
    Strided mask = view_of(builder, "mask");
    orient(mask.strides);
    module_.attention.mask_with(builder, mask, false);
  }

  void forward() {
    module_.forward(builder_, packer_, [this] { return make_bias("y"); });
  }

  void backward() {
    const auto take = [this](const Parts& parts, const Operand& grads) {
      LogitGradients::of(grid_, parts).gather(builder_, grid_, pairs(grads));
    };
    module_.backward(
        builder_, packer_, [this] { return make_bias(wanted(builder_, "x")); }, {true, "w_bias", take},
        readable(builder_, "grad_y", builder_.variant("aligned")).address, wanted(builder_, "x"));
  }

 private:
  void orient(Strings& strides) const {
    if (text_of(builder_.statics(), "node") == "ending") std::swap(strides[1], strides[2]);
  }

  RowView pairs(const Operand& rows) const {
    RowView view = RowView::plain(grid_, rows);
    orient(view.strides);
    return view;
  }

  Strided make_bias(const std::string& spare) {
    return bias_.run_for_attention(builder_, grid_, pairs({module_.x, "C"}), {}, spare);
  }

  PlanBuilder& builder_;
  WeightPacker packer_;
  RowGrid grid_{"B", "L", "L"};
  GatedAttention module_;
  PairProjection bias_;
};

}  // namespace

Planner triangle_attention_block_planner() {
  return {gated_attention_templates({}, false), {"aligned"}, variant_tests, requirements, [](PlanBuilder& builder) {
            AttentionBlock(builder, Phase::prepare).forward();
          }};
}

Planner triangle_attention_block_backward_planner() {
  return {gated_attention_templates({}, true), {"aligned"}, variant_tests, requirements, [](PlanBuilder& builder) {
            AttentionBlock(builder, Phase::run).backward();
          }};
}

}  // namespace warpkiln::detail
