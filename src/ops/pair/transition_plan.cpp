// Up to 128 channels, one kernel keeps the hidden channels in registers. Wider rows take a norm and two products.
#include "base/fail.hpp"
#include "ops/common/gated_layers.hpp"
#include "ops/common/linear.hpp"
#include "ops/common/products.hpp"
#include "ops/pair/planners.hpp"

namespace warpkiln::detail {
namespace {

using Phase = PlanBuilder::Phase;

Strings variant_tests(const Params& statics, const Planner::Tensors& tensors) {
  return {all_contiguous(statics, tensors, {"x", "grad_y"})};
}

std::vector<Requirement> requirements(const Params& statics, const Planner::Tensors& tensors) {
  return usual_requirements(statics, tensors, "M");
}

class Transition {
 public:
  Transition(PlanBuilder& builder, Phase phase)
      : builder_(builder),
        packer_(builder, phase),
        width_(integer_of(builder.statics(), "C")),
        hidden_(integer_of(builder.statics(), "hidden")),
        residual_(flag_of(builder.statics(), "residual")),
        norm_{Norm::of(builder, "layer", "norm_"), RowGrid::flat("M"), width_},
        x_(readable(builder, "x", builder.variant("aligned")).address) {}

  void forward() {
    if (width_ <= kWidestFused) return launch_fused("transition_rows", {{"RESIDUAL", residual_}}, {{"y", "y"}});
    const GatedLayers up = up_layers();
    const Linear down(packer_, {weight("w_s")});
    packer_.launch();
    norm_.forward(builder_, rows("y"), rows(x_));
    up.forward(builder_, scratch(builder_, "h", "M * hidden"), "y", "M");
    down.run(builder_, "y", "h", "M", residual_ ? x_ : kNull);
  }

  void backward() {
    const std::string grad_y = readable(builder_, "grad_y", builder_.variant("aligned")).address;
    scratch(builder_, "u", "M * C");
    scratch(builder_, "h", "M * hidden");
    scratch(builder_, "grad_u", "M * C");
    const Operand grads{scratch(builder_, "grads", "M * 2 * hidden"), "2 * hidden"};
    if (width_ <= kWidestFused && element_bytes(builder_) == 2) {
      launch_fused("transition_rows_backward", {},
                   {{"u", "u"}, {"h", "h"}, {"grads", grads.address}, {"grad_u", "grad_u"}, {"grad_y", grad_y}});
    } else {
      const GatedLayers up = up_layers();
      const Linear to_hidden = Linear::transposed(packer_, {weight("w_s")}, width_);
      const Linear to_input = Linear::transposed(packer_, {weight("w_a"), weight("w_b")}, 2 * hidden_);
      packer_.launch();
      norm_.forward(builder_, rows("u"), rows(x_));
      to_hidden.run(builder_, "h", grad_y, "M");
      up.backward(builder_, grads, "u", "h", "M");
      if (wanted(builder_, "w_s") != kNull) up.forward(builder_, "h", "u", "M");
      to_input.run(builder_, "grad_u", grads.address, "M");
    }
    Totals totals =
        layer_gradient_parts(builder_, {{"w_a", "", hidden_}, {"w_b", "", hidden_}}, grads, {"u", "C"}, "M", width_);
    totals.add(layer_gradient_parts(builder_, {{"w_s", "", width_}}, {grad_y, "C"}, {"h", "hidden"}, "M", hidden_));
    norm_.backward(builder_, rows(wanted(builder_, "x")), rows(x_), rows("grad_u"), residual_ ? grad_y : kNull, totals);
  }

 private:
  static constexpr std::int64_t kWidestFused = 128;

  Weight weight(const std::string& name) const { return Weight::of(builder_, name); }
  RowView rows(const std::string& address) const { return RowView::plain(norm_.grid, {address, "C"}); }
  GatedLayers up_layers() { return {packer_, weight("w_a"), weight("w_b"), {.silu = true}}; }

  void launch_fused(const std::string& kernel, Params statics, PlanBuilder::Bindings bindings) {
    const std::int64_t width = tile_width(width_);
    const std::int64_t hidden = round_up(hidden_, 64);
    bindings.insert({{"up", packer_.pair(weight("w_a"), weight("w_b"), hidden, width, Packing::for_bands()).weights},
                     {"down", packer_.stack({weight("w_s")}, width, hidden, Packing::for_bands()).weights},
                     {"x", x_},
                     {"norm_weight", norm_.norm.weight},
                     {"norm_bias", norm_.norm.bias},
                     {"eps", real_argument(real_of(builder_.statics(), "eps"))},
                     {"rows", "M"}});
    bindings.insert({{"up_map", bindings.at("up")}, {"down_map", bindings.at("down")}});
    packer_.launch();
    statics.insert({{"C", width_}, {"HIDDEN", hidden_}});
    statics.merge(band_statics(builder_));
    statics.merge(fused_norm_statics(builder_, norm_.norm.affine()));
    builder_.launch(kernel, statics, bindings);
  }

  PlanBuilder& builder_;
  WeightPacker packer_;
  std::int64_t width_;
  std::int64_t hidden_;
  bool residual_;
  RowNorm norm_;
  std::string x_;
};

Strings templates_with(Strings own) {
  own.insert(own.end(), {"norm_rows", "gated_gemm_hopper", "gated_gemm_portable", "project_rows", "linear_hopper",
                         "linear_portable", "pack_weights", "copy_strided"});
  return own;
}

}  // namespace

Planner transition_planner() {
  return {templates_with({"transition_rows"}), {"aligned"}, variant_tests, requirements, [](PlanBuilder& builder) {
            Transition(builder, Phase::prepare).forward();
          }};
}

Planner transition_backward_planner() {
  return {templates_with(
              {"transition_rows_backward", "norm_rows_backward", "matmul_hopper", "matmul_portable", "sum_rows"}),
          {"aligned"},
          variant_tests,
          requirements,
          [](PlanBuilder& builder) { Transition(builder, Phase::run).backward(); }};
}

}  // namespace warpkiln::detail
