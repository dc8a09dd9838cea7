#pragma once

#include <string>

#include "ops/layers/gated_layers.hpp"
#include "ops/pair/pair_stages.hpp"
#include "ops/pair/triangle_contraction.hpp"

namespace warpkiln::detail {

/// What the plans of `triangle_multiply` and its backward share.
class TriangleStages {
 public:
  TriangleStages(PlanBuilder& builder, PlanBuilder::Phase phase);

  /// `templates` are those beyond what both directions launch.
  static Planner planner(Strings templates, void (*plan)(PlanBuilder&));
  /// The norm and the gated projections, in one launch. It lacks the place for a and b.
  static PairStages opening(const PlanBuilder& builder);

 protected:
  Weight layer(const std::string& name) const { return Weight::of(builder_, name + "_weight", name + "_bias"); }
  RowView unpadded(const Address& address) const { return RowView::plain(grid_, {address, width_}); }
  GatedLayers gated_input() { return {packer_, layer("g_in"), layer("p_in"), {.channel_major = true}}; }
  /// A new matrix with a row for each padded pair.
  Operand buffer(std::int64_t channels);
  Address padded_mask();

  PlanBuilder& builder_;
  WeightPacker packer_;
  RowGrid grid_;
  Expr rows_ = grid_.rows();
  std::int64_t width_;
  std::int64_t hidden_;
  bool residual_;
  RowNorm norm_in_;
  RowNorm norm_out_;
  Address x_;
  TriangleContraction contraction_;
};

}  // namespace warpkiln::detail
