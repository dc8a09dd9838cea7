// The values are projected straight into the layout of the averaging product. Where both of their matrices fit in
// shared memory, the gate and the output's layer are one kernel, which reads the averages in that layout too.
#include <algorithm>

#include "ops/described_ops.hpp"
#include "ops/layers/gates.hpp"
#include "ops/layers/pair_projection.hpp"
#include "ops/msa/bias_average.hpp"
#include "ops/msa/projection_backward.hpp"
#include "ops/msa/slabs.hpp"

namespace warpkiln::detail::pair_weighted_averaging_plan {
namespace {

using Phase = PlanBuilder::Phase;

Expr is_aligned(const OpScope& scope) { return all_contiguous(scope, {"m", "grad_y"}); }
Expr pairs_are_aligned(const OpScope& scope) { return all_rows_aligned(scope, {"z"}); }

Expr values_stay_whole(const OpScope& scope) {
  return stays_whole(scope, 2 * scope.size("S") * scope.size("L") * scope.size("H") * scope.size("D"));
}

std::vector<Requirement> requirements(const OpScope& scope) {
  const Expr tokens = scope.size("L");
  std::vector<Requirement> all =
      usual_requirements(scope, scope.size("B") * max(max(scope.size("S"), tokens), scope.size("H")) * tokens);
  if (scope.given("grad_y") && scope.given("values"))
    all.push_back({all_contiguous(scope, {"values", "averages"}),
                   "values and averages must be contiguous, and aligned to 16 bytes"});
  return all;
}

class PairWeightedAveraging {
 public:
  PairWeightedAveraging(PlanBuilder& builder, Phase phase)
      : builder_(builder),
        packer_(builder, phase),
        width_(integer_of(builder.statics(), "C")),
        inner_(integer_of(builder.statics(), "H") * integer_of(builder.statics(), "D")),
        residual_(flag_of(builder.statics(), "residual")),
        m_norm_(Norm::of(builder, "layer", "m_norm_")),
        z_norm_(Norm::of(builder, "layer", "z_norm_")),
        to_logits_(packer_, layer("w_z"), z_norm_),
        to_values_(packer_, {layer("w_v")}, m_norm_),
        m_(readable(builder, "m", builder.variant("aligned")).address) {
    const Strided z = readable(builder, "z", builder.variant("pairs_aligned"));
    z_ = {z.address, z.strides};
  }

  void forward() {
    pack_gate();
    packer_.launch();
    const BiasAverage weights = softmax();
    const std::vector<Slab> slabs =
        saved_values_ || saved_averages_ ? std::vector<Slab>{{0, sequences_}} : slabs_of(builder_, sequences_);
    reserve(batch_ * slabs.front().count * tokens_, fuses_gate());
    for (const Slab& slab : slabs) {
      const Address m = m_ + slab.first * tokens_ * width_;
      const Address y = builder_.address("y") + slab.first * tokens_ * width_;
      const Expr rows = batch_ * slab.count * tokens_;
      average(weights, m, slab.count, fuses_gate());
      if (fuses_gate()) {
        launch_gate(y, m, slab.count);
        continue;
      }
      const Address& gate = values_;
      to_gate_->run(builder_, gate, m, rows, {}, m_norm_);
      row_gate(rows, gate).forward(builder_, averages_, {});
      output_layer_->run(builder_, y, averages_, rows, residual_ ? m : Address());
    }
  }

  void backward() {
    const Address grad_y = readable(builder_, "grad_y", builder_.variant("aligned")).address;
    const PairProjectionBackward from_logits(packer_, "w_z", "", z_norm_);
    if (FusedProjectionBackward::fits(builder_, inner_, true)) return fused_backward(from_logits, grad_y);
    unfused_backward(from_logits, grad_y);
  }

 private:
  /// Each gradient takes the place of what it is of, unless that was saved.
  void fused_backward(const PairProjectionBackward& from_logits, const Address& grad_y) {
    const GroupedRows heads = BiasAverage::rows(builder_, sequences_);
    FusedProjectionBackward layers(packer_, heads, m_norm_,
                                   {{.layers = {"w_g"}, .gate_out = "w_o"}, {.layers = {"w_v"}}});
    packer_.launch();
    const BiasAverage weights = softmax();
    reserve(heads.grid.rows());
    if (!saved_averages_) average(weights, m_, sequences_, true);
    const Address grad_m = wanted(builder_, "m");
    layers.run(builder_, 0, grad_m, m_, by_head(averages(), sequences_), grad_y, residual_, averages_);
    pair_gradients(from_logits, weights);
    const Strided grad_values = by_head(values_, sequences_);
    weights.value_gradient(grad_values, {averages_, {}}, sequences_);
    layers.run(builder_, 1, grad_m, m_, grad_values, grad_m, grad_m.exists());
  }

  void unfused_backward(const PairProjectionBackward& from_logits, const Address& grad_y) {
    const Linear to_gate(packer_, {layer("w_g")});
    const Linear from_output(packer_, {layer("w_o").transposed()});
    const Linear to_input = Linear::transposed(packer_, {layer("w_v"), layer("w_g")}, 2 * inner_);
    packer_.launch();

    const GroupedRows heads = BiasAverage::rows(builder_, sequences_);
    const RowGrid& grid = heads.grid;
    const Expr rows = grid.rows();
    const Operand normed{scratch(builder_, rows * width_), width_};
    // The values' gradient, beside the gate's.
    const Operand grads{scratch(builder_, rows * 2 * inner_), 2 * inner_};
    const BiasAverage weights = softmax();
    reserve(rows);
    saved_averages_ ? order_saved_averages() : average(weights, m_, sequences_, false);
    const RowNorm norm{m_norm_, grid, width_};
    const RowView m = RowView::plain(grid, {m_, width_});
    norm.forward(builder_, RowView::plain(grid, normed), m);

    const Address gate = scratch(builder_, rows * inner_);
    const Address grad_gated = scratch(builder_, rows * inner_);
    to_gate.run(builder_, gate, normed.address, rows);
    from_output.run(builder_, grad_gated, grad_y, rows);
    row_gate(rows, gate).backward(builder_, grads.from_column(inner_), grad_gated, grad_gated, averages_);
    layer_gradients(builder_, {{"w_o", "", width_}}, {grad_y, width_}, {averages_, inner_}, rows, inner_);
    heads.copy(builder_, by_head(averages_, sequences_), heads.plain(grad_gated, heads.width));

    pair_gradients(from_logits, weights);
    Strided grad_values{grads.address, RowView::plain(grid, grads).strides};
    grad_values.strides.back() = heads.width;
    weights.value_gradient(grad_values, {averages_, {}}, sequences_);
    layer_gradients(builder_, {{"w_v", "", inner_}, {"w_g", "", inner_}}, grads, normed, rows, width_);
    const Operand grad_normed{scratch(builder_, rows * width_), width_};
    to_input.run(builder_, grad_normed.address, grads.address, rows);
    norm.backward(builder_, RowView::plain(grid, {wanted(builder_, "m"), width_}), m, RowView::plain(grid, grad_normed),
                  residual_ ? grad_y : Address());
  }

  /// From the values, and the averages' gradient by head in their place.
  void pair_gradients(const PairProjectionBackward& from_logits, const BiasAverage& weights) {
    if (!wanted(builder_, "z") && !wanted(builder_, "w_z") && !z_norm_.wants_gradients()) return;
    const View grad_logits = new_logits(f32);
    weights.logit_gradient(grad_logits.address, {averages_, {}}, {values(), {}}, sequences_);
    from_logits.run(builder_, pair_grid(), z_, {as_logits(grad_logits), 1, 0}, wanted(builder_, "z"));
  }

  RowGrid pair_grid() const { return {batch_, tokens_, tokens_}; }
  View new_logits(DType dtype) {
    const Exprs shape{batch_, builder_.size("H"), tokens_, tokens_};
    return View::contiguous(builder_.buffer(dtype, product(shape)), shape);
  }
  Strided by_head(const Address& address, const Expr& sequences) const {
    return BiasAverage::by_head(builder_, address, sequences);
  }
  Weight layer(const std::string& name) const { return Weight::of(builder_, name); }

  /// It does not depend on the GPU, since the layout of prepared weights follows from it.
  bool fuses_gate() const {
    constexpr std::int64_t kMostWeights =
        std::int64_t{24} * 1024;  // Of each matrix; both fill the least shared memory.
    return element_bytes(builder_) == 2 && width_ <= 128 &&
           round_up(inner_, 64) * std::max<std::int64_t>(tile_width(width_), 64) <= kMostWeights;
  }

  void pack_gate() {
    if (!fuses_gate()) {
      to_gate_.emplace(packer_, std::vector{layer("w_g")});
      output_layer_.emplace(packer_, std::vector{layer("w_o")});
      return;
    }
    const std::int64_t inner = round_up(inner_, 64);
    const std::int64_t width = tile_width(width_);
    gate_weights_ = packer_.stack({layer("w_g")}, inner, width, Packing::for_bands()).weights;
    out_weights_ = packer_.stack({layer("w_o")}, width, inner, Packing::for_bands()).weights;
  }

  /// Unless it `only_reads` them, a plan needs the room even beside saved tensors.
  void reserve(const Expr& rows, bool only_reads = false) {
    if (!only_reads || !saved_values_) values_ = scratch(builder_, rows * inner_);
    if (!only_reads || !saved_averages_) averages_ = scratch(builder_, rows * inner_);
  }

  BiasAverage softmax() {
    const View logits = new_logits(dtype_of(builder_.statics(), "dtype"));
    to_logits_.run(builder_, pair_grid(), z_, {.y = as_logits(logits)});
    return {builder_, logits, builder_.given("mask")};
  }

  /// Leaves the averages by head, or else in the order of `m`.
  void average(const BiasAverage& weights, const Address& m, const Expr& sequences, bool stay_by_head) {
    const GroupedRows heads = BiasAverage::rows(builder_, sequences);
    to_values_.run(builder_, heads, by_head(values(), sequences), m);
    weights.average(
        stay_by_head || saved_averages_ ? by_head(averages(), sequences) : heads.plain(averages_, heads.width),
        {values(), {}}, sequences);
    if (saved_averages_ && !stay_by_head) order_saved_averages();
  }

  void order_saved_averages() {
    const GroupedRows heads = BiasAverage::rows(builder_, sequences_);
    heads.copy(builder_, heads.plain(averages_, heads.width), by_head(saved_averages_, sequences_));
  }

  Address values() const { return saved_values_ ? saved_values_ : values_; }
  Address averages() const { return saved_averages_ ? saved_averages_ : averages_; }

  RowGate row_gate(const Expr& rows, const Address& gate) const {
    return {RowGrid::flat(rows), inner_, {gate, inner_}, {averages_, inner_}};
  }

  void launch_gate(const Address& y, const Address& m, const Expr& sequences) {
    const Params& op = builder_.statics();
    Params statics = band_statics(builder_);
    statics.merge(fused_norm_statics(builder_, m_norm_.affine()));
    statics.insert({{"C", width_}, {"H", op.at("H")}, {"D", op.at("D")}, {"RESIDUAL", residual_}});
    builder_.launch("gate_heads", statics,
                    {{"y", y},
                     {"m", m},
                     {"o", averages()},
                     {"gate_weights", gate_weights_},
                     {"out_weights", out_weights_},
                     {"norm_weight", m_norm_.weight},
                     {"norm_bias", m_norm_.bias},
                     {"eps", eps_argument(builder_)},
                     {"rows", batch_ * sequences * tokens_},
                     {"tokens", tokens_},
                     {"sequences", sequences}});
  }

  PlanBuilder& builder_;
  WeightPacker packer_;
  Expr batch_ = builder_.size("B");
  Expr sequences_ = builder_.size("S");
  Expr tokens_ = builder_.size("L");
  std::int64_t width_;
  std::int64_t inner_;
  bool residual_;
  Norm m_norm_;
  Norm z_norm_;
  PairProjection to_logits_;
  GroupedProjection to_values_;
  Address m_;
  RowView z_;
  Address saved_values_ = builder_.address("values");
  Address saved_averages_ = builder_.address("averages");
  Address values_;
  Address averages_;
  // Packed for the fused gate, or else as layers.
  Address gate_weights_;
  Address out_weights_;
  std::optional<Linear> to_gate_;
  std::optional<Linear> output_layer_;
};

Strings templates_with(Strings own) {
  own.insert(own.end(), {"scatter_matmul_hopper", "scatter_matmul_portable", "project_groups", "softmax_rows",
                         "pair_logits", "spread_logits", "copy_groups", "gate_rows", "norm_rows", "project_rows",
                         "linear_hopper", "linear_portable", "pack_weights", "copy_strided"});
  return own;
}

}  // namespace

Planner forward_planner() {
  return {templates_with({"gate_heads"}),
          {{"aligned", is_aligned}, {"pairs_aligned", pairs_are_aligned}, {"whole", values_stay_whole}},
          requirements,
          [](PlanBuilder& builder) { PairWeightedAveraging(builder, Phase::prepare).forward(); }};
}

Planner backward_planner() {
  return {templates_with({"project_groups_backward", "matmul_hopper", "matmul_portable", "pair_logits_backward",
                          "gather_logits", "unfold_norm", "norm_rows_backward", "sum_rows"}),
          {{"aligned", is_aligned}, {"pairs_aligned", pairs_are_aligned}},
          requirements,
          [](PlanBuilder& builder) { PairWeightedAveraging(builder, Phase::run).backward(); }};
}

}  // namespace warpkiln::detail::pair_weighted_averaging_plan
