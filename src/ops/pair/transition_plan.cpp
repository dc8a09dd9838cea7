// Up to 128 channels, one kernel keeps the hidden channels in registers. Wider rows take a norm and two products.
#include <algorithm>
#include <array>

#include "ops/described_ops.hpp"
#include "ops/layers/gated_layers.hpp"
#include "ops/layers/linear.hpp"
#include "ops/layers/params.hpp"
#include "ops/layers/products.hpp"
#include "ops/pair/pair_stages.hpp"

namespace warpkiln::detail::transition_plan {
namespace {

using Phase = PlanBuilder::Phase;

constexpr std::array kMatrices{"w_a", "w_b", "w_s"};

Expr is_aligned(const OpScope& scope) { return all_contiguous(scope, {"x", "grad_y"}); }

std::vector<Requirement> requirements(const OpScope& scope) { return usual_requirements(scope, scope.size("M")); }

PairStages fused(const PlanBuilder& builder) {
  PairStages stages(builder, RowGrid::flat(builder.size("M")));
  stages.transition = PairStages::Transition::of(builder, "norm_");
  return stages;
}

class Transition {
 public:
  Transition(PlanBuilder& builder, Phase phase)
      : builder_(builder),
        packer_(builder, phase),
        rows_(builder.size("M")),
        width_(integer_of(builder.statics(), "C")),
        hidden_(integer_of(builder.statics(), "hidden")),
        residual_(flag_of(builder.statics(), "residual")),
        norm_{Norm::of(builder, "layer", "norm_"), RowGrid::flat(rows_), width_},
        x_(readable(builder, "x", builder.variant("aligned")).address) {}

  void forward() {
    const Address y = builder_.address("y");
    if (PairStages stages = fused(builder_); stages.fit(builder_)) {
      stages.pack(packer_);
      packer_.launch();
      stages.x = x_;
      return stages.launch(builder_);
    }
    const GatedLayers up = up_layers();
    const Linear down(packer_, {weight("w_s")});
    packer_.launch();
    const Address& u = y;  // The output has room for the normed rows until the last launch.
    const Address h = matrix(hidden_);
    norm_.forward(builder_, rows(u), rows(x_));
    up.forward(builder_, h, u, rows_);
    down.run(builder_, y, h, rows_, residual_ ? x_ : Address());
  }

  void backward() {
    const Address grad_y = readable(builder_, "grad_y", builder_.variant("aligned")).address;
    if (width_ <= kWidestFused && element_bytes(builder_) == 2) return fused_backward(grad_y);
    const GatedLayers up = up_layers();
    const Linear to_hidden = Linear::transposed(packer_, {weight("w_s")}, width_);
    const Linear to_input = Linear::transposed(packer_, {weight("w_a"), weight("w_b")}, 2 * hidden_);
    packer_.launch();
    const Intermediates kept{matrix(width_), matrix(hidden_), matrix(2 * hidden_)};
    const Address grad_h = matrix(hidden_);
    const Address grad_u = matrix(width_);
    norm_.forward(builder_, rows(kept.u), rows(x_));
    to_hidden.run(builder_, grad_h, grad_y, rows_);
    up.backward(builder_, {kept.grads, 2 * hidden_}, kept.u, grad_h, rows_);
    if (wanted(builder_, "w_s")) up.forward(builder_, kept.h, kept.u, rows_);
    to_input.run(builder_, grad_u, kept.grads, rows_);
    norm_.backward(builder_, rows(wanted(builder_, "x")), rows(x_), rows(grad_u), residual_ ? grad_y : Address(),
                   matrix_gradients_from_hidden(kept, grad_y));
  }

 private:
  static constexpr std::int64_t kWidestFused = 128;
  static constexpr std::int64_t kChunk = 64;

  struct Matrices {
    Address up;
    Address down;
  };
  /// What the gradients of the matrices are made from.
  struct Intermediates {
    Address u{};      // The normed rows.
    Address h{};      // The hidden channels.
    Address grads{};  // Of both factors, side by side.
  };

  Address matrix(std::int64_t columns) { return scratch(builder_, rows_ * columns); }
  Weight weight(const std::string& name) const { return Weight::of(builder_, name); }
  RowView rows(const Address& address) const { return RowView::plain(norm_.grid, {address, width_}); }
  GatedLayers up_layers() { return {packer_, weight("w_a"), weight("w_b"), {.silu = true}}; }

  Matrices pack(std::int64_t width, Packing packing) {
    const std::int64_t hidden = round_up(hidden_, kChunk);
    return {packer_.pair(weight("w_a"), weight("w_b"), hidden, width, packing).weights,
            packer_.stack({weight("w_s")}, width, hidden, packing).weights};
  }

  void fused_backward(const Address& grad_y) {
    const bool trains_matrices =
        std::ranges::any_of(kMatrices, [&](auto name) { return wanted(builder_, name).exists(); });
    std::optional<Matrices> plain;
    if (trains_matrices && uses_hopper(builder_)) plain = pack(round_up(width_, kChunk), {});
    const bool keeps_hidden = trains_matrices && !plain;
    Parts parts{min(ceil_div(rows_, 64), builder_.sm_count()), 2 * width_};
    parts.reserve(builder_);
    Intermediates kept;
    if (trains_matrices) kept.u = matrix(width_);
    if (keeps_hidden) kept = {kept.u, matrix(hidden_), matrix(2 * hidden_)};
    launch_fused({{"KEEPS_HIDDEN", keeps_hidden}}, {{"grad_x", wanted(builder_, "x")},
                                                    {"parts", parts.address},
                                                    {"blocks", parts.slices},
                                                    {"u", kept.u},
                                                    {"h", kept.h},
                                                    {"grads", kept.grads},
                                                    {"grad_y", grad_y}});
    Totals totals =
        plain ? matrix_gradients_from_u(*plain, kept.u, grad_y) : matrix_gradients_from_hidden(kept, grad_y);
    totals.add(parts, norm_.norm.grad_weight, 0, width_);
    totals.add(parts, norm_.norm.grad_bias, width_, width_);
    totals.launch(builder_);
  }

  Totals matrix_gradients_from_hidden(const Intermediates& kept, const Address& grad_y) {
    Totals totals = layer_gradient_parts(builder_, {{"w_a", "", hidden_}, {"w_b", "", hidden_}},
                                         {kept.grads, 2 * hidden_}, {kept.u, width_}, rows_, width_);
    totals.add(
        layer_gradient_parts(builder_, {{"w_s", "", width_}}, {grad_y, width_}, {kept.h, hidden_}, rows_, hidden_));
    return totals;
  }

  Totals matrix_gradients_from_u(const Matrices& plain, const Address& u, const Address& grad_y) {
    const std::int64_t each = hidden_ * width_;
    Parts parts{min(ceil_div(rows_, 256), max(1, builder_.sm_count() / ceil_div(hidden_, kChunk))), 3 * each};
    parts.reserve(builder_);
    builder_.launch("transition_weight_gradients",
                    {{"T", builder_.statics().at("dtype")}, {"C", width_}, {"HIDDEN", hidden_}},
                    {{"parts", parts.address},
                     {"slices", parts.slices},
                     {"u", u},
                     {"grad_y", grad_y},
                     {"up", plain.up},
                     {"down", plain.down},
                     {"rows", rows_}});
    Totals totals;
    for (std::int64_t index = 0; const char* name : kMatrices)
      totals.add(parts, wanted(builder_, name), index++ * each, each);
    return totals;
  }

  void launch_fused(Params statics, Arguments arguments) {
    const Matrices packed = pack(tile_width(width_), Packing::for_bands());
    arguments.insert({{"up", packed.up},
                      {"up_map", packed.up},
                      {"down", packed.down},
                      {"down_map", packed.down},
                      {"x", x_},
                      {"norm_weight", norm_.norm.weight},
                      {"norm_bias", norm_.norm.bias},
                      {"eps", eps_argument(builder_)},
                      {"rows", rows_}});
    packer_.launch();
    statics.insert({{"C", width_}, {"HIDDEN", hidden_}, {"RESIDUAL", residual_}});
    statics.merge(band_statics(builder_));
    statics.merge(fused_norm_statics(builder_, norm_.norm.affine()));
    builder_.launch("transition_rows_backward", statics, arguments);
  }

  PlanBuilder& builder_;
  WeightPacker packer_;
  Expr rows_;
  std::int64_t width_;
  std::int64_t hidden_;
  bool residual_;
  RowNorm norm_;
  Address x_;
};

Strings templates_with(Strings own) {
  own.insert(own.end(), {"norm_rows", "gated_gemm_hopper", "gated_gemm_portable", "project_rows", "linear_hopper",
                         "linear_portable", "pack_weights", "copy_strided"});
  return own;
}

}  // namespace

Planner forward_planner() {
  return {templates_with({"pair_stages"}),
          {{"aligned", is_aligned}},
          requirements,
          [](PlanBuilder& builder) { Transition(builder, Phase::prepare).forward(); },
          [](const PlanBuilder& builder) { return fused(builder).fit(builder); }};
}

Planner backward_planner() {
  return {templates_with({"transition_rows_backward", "transition_weight_gradients", "norm_rows_backward",
                          "matmul_hopper", "matmul_portable", "sum_rows"}),
          {{"aligned", is_aligned}},
          requirements,
          [](PlanBuilder& builder) { Transition(builder, Phase::run).backward(); }};
}

}  // namespace warpkiln::detail::transition_plan
