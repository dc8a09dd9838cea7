#include "ops/pair/gated_attention.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "ops/layers/gates.hpp"
#include "ops/layers/narrow_backward.hpp"
#include "ops/layers/params.hpp"

namespace warpkiln::detail {
namespace {

bool projects(const PlanBuilder& builder) { return builder.address("w_q").exists(); }

std::int64_t inner_width(const PlanBuilder& builder) {
  return integer_of(builder.statics(), "H") * integer_of(builder.statics(), "D");
}

/// The gate's comes last.
std::vector<Layer> input_layers(const PlanBuilder& builder) {
  std::vector<Layer> layers;
  for (const char name : std::string_view(projects(builder) ? "qkvg" : "g")) {
    layers.push_back({fmt::format("w_{}", name), fmt::format("b_{}", name), inner_width(builder)});
  }
  return layers;
}

std::vector<Weight> weights_of(const PlanBuilder& builder, const std::vector<Layer>& layers) {
  std::vector<Weight> weights;
  weights.reserve(layers.size());
  for (const Layer& layer : layers) weights.push_back(Weight::of(builder, layer.weight, layer.bias));
  return weights;
}

/// Matrices side by side in one buffer.
struct Columns {
  Operand whole;
  std::int64_t part_width;

  Columns(PlanBuilder& builder, const Expr& rows, std::int64_t each, std::int64_t all)
      : whole{scratch(builder, rows * all), all}, part_width(each) {}

  Operand operator[](std::size_t part) const { return whole.from_column(static_cast<std::int64_t>(part) * part_width); }
};

/// A new matrix with a row of all heads for each of `rows`.
Operand inner_buffer(PlanBuilder& builder, const Expr& rows) {
  return {scratch(builder, rows * inner_width(builder)), inner_width(builder)};
}

/// The norm of q or of k.
struct HeadNorm : RowNorm {
  HeadNorm(const PlanBuilder& builder, const GatedAttention& module, std::size_t part)
      : RowNorm{part == 0 ? module.q_norm : module.k_norm,
                {module.rows, 1, module.norms_each_head ? builder.size("H") : 1},
                module.norms_each_head ? integer_of(builder.statics(), "D") : inner_width(builder)},
        head_size(builder.size("D")) {}

  bool applies() const { return norm.kind != "none"; }
  RowView view(const Operand& rows) const { return {rows.address, {rows.row_stride, 0, head_size, 1}}; }

  Expr head_size;
};

/// Runs `input`, whose layers are the last of `count`. The outputs of those before them were saved.
std::vector<Operand> project(PlanBuilder& builder, const GatedAttention& module, const Linear& input, std::size_t count,
                             std::size_t saved, const Address& x, const Norm& norm = {}, const Address& spare = {}) {
  const Columns made(builder, module.rows, input.part_width(), input.width());
  input.run(builder, made.whole.address, x, module.rows, {}, norm, spare);
  std::vector<Operand> all;
  all.reserve(count);
  for (std::size_t part = 0; part < count; ++part)
    all.push_back(part < saved ? Operand{module.saved.projections.at(part), inner_width(builder)} : made[part - saved]);
  return all;
}

/// Points the attention at q, k and v. Their norms work in place, unless `keep_inputs`.
void take_projections(PlanBuilder& builder, GatedAttention& module, const std::vector<Operand>& projected,
                      bool keep_inputs) {
  if (!projects(builder)) return;
  for (std::size_t part = 0; part < 2; ++part) {
    Operand rows = projected[part];
    if (const HeadNorm norm(builder, module, part); norm.applies()) {
      if (keep_inputs) rows = inner_buffer(builder, module.rows);
      norm.forward(builder, norm.view(rows), norm.view(projected[part]));
    }
    (part == 0 ? module.attention.q : module.attention.k) = module.heads_of(rows);
  }
  module.attention.v = module.heads_of(projected[2]);
}

/// Softmax ignores what all keys have in common, so their gradients sum to zero. Summing them would give only noise.
void take_key_biases(PlanBuilder& builder, HeadNorm& norm, Layer& layer, Totals& totals) {
  const Address grad_bias = wanted(builder, std::exchange(layer.bias, ""));
  if (norm.applies()) norm.balanced_sums = grad_bias;
  const Parts nothing{0, inner_width(builder)};
  totals.add(nothing, norm.applies() ? std::exchange(norm.norm.grad_bias, Address()) : grad_bias, 0, nothing.width);
}

/// The way back through q, k, v, the gate, the bias's layer and the norm in one launch, which also makes n.
class FusedInputBackward {
 public:
  static bool fits(const PlanBuilder& builder, const GatedAttention& module, const std::vector<Layer>& layers) {
    return uses_hopper(builder) && element_bytes(builder) == 2 && module.norm.kind == "layer" && layers.size() == 5 &&
           layers.back().width <= 16 && std::max(integer_of(builder.statics(), "C"), inner_width(builder)) <= 128;
  }

  FusedInputBackward(WeightPacker& packer, std::vector<Weight> layers) : width_(layers.front().columns) {
    bias_weights_ = packer.stack({layers.back()}, 32, round_up(width_, 64), Packing::for_bands()).weights;
    layers.pop_back();
    weights_ =
        packer.stack(layers, round_up(layers.front().rows, 64), round_up(width_, 64), Packing::for_bands()).weights;
  }

  /// Returns the sums that finish the gradients of the norm.
  Totals run(PlanBuilder& builder, const GatedAttention& module, const Address& grad_x, const Address& n,
             const Address& grads, const Address& residual) const {
    Parts parts{min(ceil_div(module.rows, 64), builder.sm_count()), 2 * width_};
    parts.reserve(builder);
    Params statics = fused_norm_statics(builder, module.norm.affine());
    statics.insert({{"T", builder.statics().at("dtype")},
                    {"C", width_},
                    {"N", inner_width(builder)},
                    {"RESIDUAL", residual.exists()}});
    builder.launch("attention_input_backward", statics,
                   {{"grad_x", grad_x},
                    {"n", n},
                    {"parts", parts.address},
                    {"grads", grads},
                    {"residual", residual},
                    {"x", module.x},
                    {"weights", weights_},
                    {"bias_weights", bias_weights_},
                    {"norm_weight", module.norm.weight},
                    {"norm_bias", module.norm.bias},
                    {"eps", eps_argument(builder)},
                    {"rows", module.rows},
                    {"blocks", parts.slices}});
    Totals totals;
    totals.add(parts, module.norm.grad_weight, 0, width_);
    totals.add(parts, module.norm.grad_bias, width_, width_);
    return totals;
  }

 private:
  std::int64_t width_;
  Address weights_;
  Address bias_weights_;
};

}  // namespace

void GatedAttention::forward(PlanBuilder& builder, WeightPacker& packer, const std::function<Strided()>& make_bias) {
  const std::vector<Layer> layers = input_layers(builder);
  const Linear input(packer, weights_of(builder, layers));
  const Linear output(packer, {Weight::of(builder, "w_o", "b_o")});
  packer.launch();

  attention.bias = make_bias();
  const std::vector<Operand> projected =
      project(builder, *this, input, layers.size(), 0, x, norm, builder.address("y"));
  const std::int64_t inner = inner_width(builder);
  for (std::size_t part = 0; part < saved.projections.size(); ++part) {
    const Address& copy = saved.projections.at(part);
    if (copy)
      copy_into(builder, copy, {projected[part].address, {projected[part].row_stride, 1}}, {rows, inner},
                {rows, inner});
  }
  take_projections(builder, *this, projected, false);
  const Operand gated = inner_buffer(builder, rows);
  const Attention::Outputs outputs{.o = heads_of(saved.o ? Operand{saved.o, inner} : gated),
                                   .gate = saved.o ? Strided() : heads_of(projected.back()),
                                   .statistics = saved.statistics,
                                   .only_for_backward = true};
  attention.forward(builder, outputs);
  if (saved.o)
    RowGate{RowGrid::flat(rows), inner, projected.back(), {saved.o, inner}}.forward(builder, gated.address, {});
  output.run(builder, builder.address("y"), gated.address, rows, residual ? x : Address());
}

void GatedAttention::backward(PlanBuilder& builder, WeightPacker& packer, const std::function<Strided()>& make_bias,
                              const BiasGradient& bias, const Address& grad_y, const Address& grad_x) {
  const std::int64_t width = integer_of(builder.statics(), "C");
  const std::int64_t heads = integer_of(builder.statics(), "H");
  const std::int64_t inner = inner_width(builder);
  std::vector<Layer> layers = input_layers(builder);
  const std::size_t gate = layers.size() - 1;
  const std::int64_t depth = std::ssize(layers) * inner + (bias.weight.empty() ? 0 : round_up(heads, 16));
  const Linear input(packer, weights_of(builder, saved.o ? std::vector{layers.back()} : layers));
  if (!bias.weight.empty()) layers.push_back({bias.weight, "", heads});
  const bool reaches_input = grad_x || norm.wants_gradients();
  std::optional<FusedInputBackward> fused;
  std::optional<Linear> to_input;
  if (reaches_input && FusedInputBackward::fits(builder, *this, layers)) {
    fused.emplace(packer, weights_of(builder, layers));
  } else if (reaches_input) {
    to_input = Linear::transposed(packer, weights_of(builder, layers), depth);
  }
  const Weight output = Weight::of(builder, "w_o");
  std::optional<Linear> from_output;
  if (!NarrowBackward::fits(builder, output)) from_output = Linear::transposed(packer, {output}, width);
  packer.launch();

  const RowNorm input_norm{norm, RowGrid::flat(rows), width};
  const auto plain = [&](const Address& address) { return RowView::plain(input_norm.grid, {address, width}); };
  const bool normed = norm.kind != "none";
  const Address n = normed ? scratch(builder, rows * width) : x;
  if (normed && !fused) input_norm.forward(builder, plain(n), plain(x));
  const Operand o = saved.o ? Operand{saved.o, inner} : inner_buffer(builder, rows);
  const Operand grad_o = inner_buffer(builder, rows);
  const std::vector<Operand> projected =
      project(builder, *this, input, gate + 1, saved.o ? gate : 0, fused ? x : n, fused ? norm : Norm());
  if (from_output) from_output->run(builder, grad_o.address, grad_y, rows);
  attention.bias = make_bias();
  take_projections(builder, *this, projected, true);
  Attention::Outputs attended{.o = heads_of(o), .statistics = saved.statistics};
  if (!saved.o) {
    attended = attention.outputs_for_backward(builder, attended.o);
    attention.forward(builder, attended);
  }

  const Columns grads(builder, rows, inner, depth);
  const Layer output_layer{"w_o", "b_o", width};
  Totals totals;
  if (from_output) {
    const Operand gated = inner_buffer(builder, rows);
    RowGate{input_norm.grid, inner, projected[gate], o}.backward(builder, grads[gate], grad_o.address, grad_o.address,
                                                                 gated.address);
    totals = layer_gradient_parts(builder, {output_layer}, {grad_y, width}, gated, rows, inner);
  } else {
    const NarrowBackward pass{output_layer, rows, grad_y, o.address, grad_o.address};
    totals = pass.through_gate(builder, projected[gate], grads[gate]);
  }

  const auto gradient = [&](std::size_t part, const char* name) {
    if (projects(builder)) return heads_of(grads[part]);
    return as_samples(builder.given(name), attention.rows);
  };
  const LogitGradients of_bias =
      attention.backward(builder, {attended.o, attended.statistics, heads_of(grad_o), gradient(0, "grad_q"),
                                   gradient(1, "grad_k"), gradient(2, "grad_v"), bias.wanted});
  if (bias.wanted) bias.take(of_bias, grads[gate + 1]);
  for (std::size_t part = 0; part < 2; ++part) {
    HeadNorm head_norm(builder, *this, part);
    if (part == 1 && projects(builder) && !norms_each_head) take_key_biases(builder, head_norm, layers[part], totals);
    if (!head_norm.applies()) continue;
    const RowView in_place = head_norm.view(grads[part]);
    head_norm.backward(builder, in_place, head_norm.view(projected[part]), in_place);
  }

  if (fused) totals.add(fused->run(builder, *this, grad_x, n, grads.whole.address, residual ? grad_y : Address()));
  totals.add(layer_gradient_parts(builder, layers, grads[0], {n, width}, rows, width));
  if (!to_input) return totals.launch(builder);
  // In the place of grad_o if that has room, so that it need not wait for the product that reads n.
  const Address grad_n = !normed ? grad_x : inner >= width ? grad_o.address : n;
  to_input->run(builder, grad_n, grads.whole.address, rows, residual && !normed ? grad_y : Address());
  if (!normed) return totals.launch(builder);
  input_norm.backward(builder, plain(grad_x), plain(x), plain(grad_n), residual ? grad_y : Address(), totals);
}

Strings gated_attention_templates(Strings own, bool backward) {
  own.insert(own.end(), {"attention", "attention_mask", "project_rows", "pair_logits", "spread_logits", "norm_rows",
                         "linear_hopper", "linear_portable", "pack_weights", "copy_strided"});
  if (!backward) return own;
  own.insert(own.end(), {"attention_backward", "gate_rows", "gather_logits", "norm_rows_backward", "matmul_hopper",
                         "matmul_portable", "project_rows_backward", "sum_rows"});
  return own;
}

}  // namespace warpkiln::detail
