// A kernel on each side of the contraction where the rows fit in registers; else norms, products and a gate.
#include <algorithm>
#include <array>
#include <functional>

#include "ops/described_ops.hpp"
#include "ops/layers/gates.hpp"
#include "ops/layers/linear.hpp"
#include "ops/layers/params.hpp"
#include "ops/pair/triangle_stages.hpp"

namespace warpkiln::detail::triangle_multiply_plan {
namespace {

PairStages closing(const PlanBuilder& builder) {
  PairStages stages(builder, pair_grid(builder));
  stages.closing = PairStages::Closing::of_multiply(builder, "norm_in_");
  return stages;
}

bool can_fuse(const PlanBuilder& builder, const PairStages& stages) {
  return suits_wgmma(builder.statics()) && stages.fit(builder);
}

class TriangleForward : TriangleStages {
 public:
  explicit TriangleForward(PlanBuilder& builder) : TriangleStages(builder, PlanBuilder::Phase::prepare) {}

  void plan() {
    contraction_.reserve();
    PairStages before = opening(builder_);
    PairStages after = closing(builder_);
    before.multiply_opening->ab = contraction_.ab;
    after.closing->operand = contraction_.t;
    const bool fused_input = can_fuse(builder_, before);
    if (may_read_raw()) {
      before.reads_raw = weights_are_plain(builder_) && !builder_.is_prepared() && rows_ >= kLeastRowsForRaw;
      after.reads_raw = before.reads_raw;
    }
    const Stage input = fused_input ? pack_fused(before) : pack_input();
    const Stage output = can_fuse(builder_, after) ? pack_fused(after) : pack_output();
    packer_.launch(before.reads_raw.value_or(false));
    input();
    contraction_.forward(fused_input);
    output();
  }

 private:
  /// Launches that wait until the weights are packed.
  using Stage = std::function<void()>;
  /// With fewer, the wait for cold weights in each kernel costs more than the launch that packs them.
  static constexpr std::int64_t kLeastRowsForRaw = 65536;

  bool may_read_raw() const {
    const auto is_biased = [&](const char* name) { return layer(name).bias.exists(); };
    return uses_hopper(builder_) && bytes_of(x_.dtype()) == 2 && std::max(width_, hidden_) <= 128 &&
           std::ranges::none_of(std::array{"g_in", "p_in", "g_out", "p_out"}, is_biased);
  }

  Stage pack_fused(PairStages& stages) {
    stages.x = x_;
    stages.pack(packer_);
    return [this, &stages] { stages.launch(builder_, stages.closing.has_value()); };
  }

  Stage pack_input() {
    return [this, gated = gated_input()] {
      const Operand normed = buffer(width_);
      norm_in_.forward(builder_, RowView::with_padding(grid_, normed), unpadded(x_));
      gated.forward(builder_, contraction_.ab, normed.address, rows_, padded_mask());
    };
  }

  Stage pack_output() {
    return [this, to_gate = Linear(packer_, {layer("g_out")}), to_value = Linear(packer_, {layer("p_out")})] {
      const Operand normed_t = buffer(hidden_);
      norm_out_.forward(builder_, RowView::with_padding(grid_, normed_t),
                        RowView::channel_major(grid_, contraction_.t));
      const Operand value = buffer(width_);
      to_value.run(builder_, value.address, normed_t.address, rows_);
      const Operand normed_x = buffer(width_);
      norm_in_.forward(builder_, RowView::with_padding(grid_, normed_x), unpadded(x_));
      const Operand gate = buffer(width_);
      to_gate.run(builder_, gate.address, normed_x.address, rows_);
      RowGate{grid_, width_, gate, value, builder_.given("dropout_scale")}.forward(builder_, builder_.address("y"),
                                                                                   residual_ ? x_ : Address());
    };
  }
};

}  // namespace

Planner forward_planner() {
  Planner planner = TriangleStages::planner({}, [](PlanBuilder& builder) { TriangleForward(builder).plan(); });
  planner.takes_streams = [](const PlanBuilder& builder) {
    return can_fuse(builder, TriangleStages::opening(builder)) && can_fuse(builder, closing(builder));
  };
  return planner;
}

}  // namespace warpkiln::detail::triangle_multiply_plan
