#include "ops/layers/pair_projection.hpp"

namespace warpkiln::detail {
namespace {

/// Up to here, pair_logits_backward has the registers to sum the weights' gradients itself.
constexpr std::int64_t kMostHeadsSummed = 16;

void bind_logits(Arguments& arguments, const std::string& prefix, const Strided& logits) {
  bind_strides(arguments, prefix, {"layer", "head", "batch", "outer", "inner"}, logits.strides);
}

Arguments grid_arguments(const RowGrid& grid) {
  return {{"rows", grid.rows()}, {"outer", grid.outer}, {"inner", grid.inner}};
}

Arguments pair_arguments(const PlanBuilder& builder, const RowGrid& grid, const RowView& z,
                         const PackedWeights& packed) {
  Arguments arguments = grid_arguments(grid);
  arguments.insert(
      {{"z", z.address}, {"weights", packed.weights}, {"biases", packed.biases}, {"eps", eps_argument(builder)}});
  bind_strides(arguments, "z", {"batch", "outer", "inner"}, z.strides);
  return arguments;
}

void launch_writer(PlanBuilder& builder, const std::string& kernel, Params statics, Arguments arguments,
                   const LogitOutputs& outputs, std::int64_t layers) {
  const Params& op = builder.statics();
  const bool masked = outputs.mask.address.exists();
  statics.insert({{"T", op.at("dtype")},
                  {"N", layers * integer_of(op, "H")},
                  {"HEADS", op.at("H")},
                  {"BASE_2", outputs.base_2},
                  {"MASKED", masked},
                  {"MASK_T", op.at(masked ? "mask_dtype" : "dtype")}});
  arguments.insert({{"y", outputs.y.address},
                    {"projection", outputs.projection.address},
                    {"mask", outputs.mask.address},
                    {"inf", masked ? real_of(op, "inf") : 0},
                    {"samples", outputs.samples}});
  bind_logits(arguments, "y", outputs.y);
  bind_logits(arguments, "projection", outputs.projection);
  bind_strides(arguments, "mask", {"batch", "sample", "key"}, outputs.mask.strides);
  builder.launch(kernel, statics, arguments);
}

/// The norm without its own weights, which are folded into the projection's.
RowNorm bare_norm(const Weight& weight, const RowGrid& grid) { return {{weight.folded.kind}, grid, weight.columns}; }

/// Returns contiguous rows: in `spare`, or if that is null in a new buffer.
Operand normed_rows(PlanBuilder& builder, const Weight& weight, const RowGrid& grid, const RowView& z,
                    const Address& spare) {
  if (weight.folded.kind == "none") return {z.address, weight.columns};
  Operand normed{spare ? spare : scratch(builder, grid.rows() * weight.columns), weight.columns};
  bare_norm(weight, grid).forward(builder, RowView::plain(grid, normed), z);
  return normed;
}

}  // namespace

Strided as_logits(const Strided& tensor) {
  if (tensor.strides.size() > 4) return tensor.axes({0, 2, 1, 3, 4});
  Strided logits = tensor.axes({1, 0, 2, 3});
  logits.strides.insert(logits.strides.begin(), 0);
  return logits;
}

RowView heads_last(const Strided& tensor) { return {tensor.address, tensor.axes({0, 2, 3, 1}).strides, true}; }

Strided sample_mask(const PlanBuilder& builder, const Expr& samples) {
  const std::optional<View> mask = builder.given("mask");
  if (!mask) return {};
  const Expr is_shared = builder.size("mask_rows") == builder.size("B");
  const Expr& row = mask->strides[0];
  return {mask->address, {row * choose(is_shared, 1, samples), choose(is_shared, 0, row), mask->strides[1]}};
}

Strided reserve_attention_bias(PlanBuilder& builder, const RowGrid& grid) {
  return scratch_tensor(builder, {grid.batch, builder.size("H"), grid.outer, round_up(grid.inner, 16)});
}

void spread_logits(PlanBuilder& builder, const RowGrid& grid, const LogitOutputs& outputs, const Strided& projection,
                   std::int64_t layers) {
  Arguments arguments = grid_arguments(grid);
  arguments["source"] = projection.address;
  bind_strides(arguments, "source", {"batch", "outer", "inner", "column"}, projection.strides);
  launch_writer(builder, "spread_logits", {}, arguments, outputs, layers);
}

void LogitGradients::gather(PlanBuilder& builder, const RowGrid& grid, const RowView& out, std::int64_t layers) const {
  Arguments arguments = grid_arguments(grid);
  arguments.insert({{"out", out.address},
                    {"source", logits.address},
                    {"parts", parts},
                    {"part_stride", part_stride},
                    {"extra", extra.address},
                    {"heads", builder.size("H")},
                    {"columns", layers * builder.size("H")}});
  bind_strides(arguments, "out", {"batch", "outer", "inner", "column"}, out.strides);
  bind_logits(arguments, "", logits);
  bind_logits(arguments, "extra", extra);
  builder.launch("gather_logits",
                 {{"T", out.address.dtype()},
                  {"SOURCE_T", logits.address.dtype()},
                  {"ROWS", !out.turned},
                  {"RUNNING_SUMS", are_running_sums}},
                 arguments);
}

PairProjection::PairProjection(WeightPacker& packer, const Weight& weight, const Norm& norm)
    : weight_(weight.folding(norm)) {
  if (fits_bands(packer.builder(), weight.columns)) {
    packed_ = packer.stack({weight_}, round_up(weight.rows, 16), round_up(weight.columns, packer.group()),
                           {.depth_in_lane_order = true});
  } else {
    wide_.emplace(packer, std::vector{weight_});
  }
}

void PairProjection::run(PlanBuilder& builder, const RowGrid& grid, const RowView& z, const LogitOutputs& outputs,
                         const Address& spare) const {
  const std::int64_t layers = weight_.rows / weight_.layer_rows;
  if (wide_) {
    const std::int64_t width = wide_->width();
    const Address projected = scratch(builder, grid.rows() * width);
    wide_->run(builder, projected, normed_rows(builder, weight_, grid, z, spare).address, grid.rows());
    return spread_logits(builder, grid, outputs, {projected, RowView::plain(grid, {projected, width}).strides}, layers);
  }
  Params statics = band_statics(builder);
  statics.insert({{"K", weight_.columns}, {"NORM", weight_.folded.kind}});
  launch_writer(builder, "pair_logits", statics, pair_arguments(builder, grid, z, packed_), outputs, layers);
}

Strided PairProjection::run_for_attention(PlanBuilder& builder, const RowGrid& grid, const RowView& z,
                                          const Strided& projection, const Address& spare) const {
  Strided bias = reserve_attention_bias(builder, grid);
  run(builder, grid, z, {.y = as_logits(bias), .projection = projection, .base_2 = true}, spare);
  return bias;
}

PairProjectionBackward::PairProjectionBackward(WeightPacker& packer, const std::string& weight, const std::string& bias,
                                               const Norm& norm)
    : weight_(Weight::of(packer.builder(), weight, bias).folding(norm)),
      grad_weight_(wanted(packer.builder(), weight)),
      grad_bias_(wanted(packer.builder(), bias)),
      fused_(norm.kind != "none" && element_bytes(packer.builder()) == 2 && weight_.columns <= 128 &&
             weight_.rows <= 64),
      packed_(fused_ ? packer.stack({weight_}, round_up(weight_.rows, 32), tile_width(weight_.columns),
                                    Packing::for_bands())
                     : packer.stack({weight_}, round_up(weight_.rows, 16), weight_.columns, {.raw = true})) {}

void PairProjectionBackward::run(PlanBuilder& builder, const RowGrid& grid, const RowView& z,
                                 const LogitGradients& gradients, const Address& grad_z) const {
  const std::int64_t height = round_up(weight_.rows, 16);
  const std::int64_t width = weight_.columns;
  const Operand grads{scratch(builder, grid.rows() * height), height};
  gradients.gather(builder, grid, RowView::plain(grid, grads), weight_.rows / weight_.layer_rows);
  const bool wants_weights = grad_weight_ || grad_bias_ || weight_.folded.wants_gradients();
  if (fused_ && wants_weights && weight_.rows <= kMostHeadsSummed) {
    Parts parts{min(builder.sm_count(), ceil_div(grid.rows(), 64)), kMostHeadsSummed * (weight_.columns + 1)};
    parts.reserve(builder);
    launch_fused(builder, grid, z, grads, {}, parts.address, grad_z);
    return unfold(builder, parts, parts, kMostHeadsSummed * weight_.columns);
  }
  if (fused_) {
    const Address normed = wants_weights ? scratch(builder, grid.rows() * width) : Address();
    launch_fused(builder, grid, z, grads, normed, {}, grad_z);
    if (wants_weights) weight_gradients(builder, grid, {normed, width}, grads);
    return;
  }
  if (wants_weights) weight_gradients(builder, grid, normed_rows(builder, weight_, grid, z, grad_z), grads);
  if (!grad_z) return;

  Matmul product{{grad_z, width}, grads, {packed_.weights, width}, grid.rows(), width, height};
  product.transposed_b = true;
  product.launch(builder);
  const RowView rows = RowView::plain(grid, product.out);
  if (weight_.folded.kind != "none") bare_norm(weight_, grid).backward(builder, rows, z, rows);
}

void PairProjectionBackward::launch_fused(PlanBuilder& builder, const RowGrid& grid, const RowView& z,
                                          const Operand& grads, const Address& normed, const Address& parts,
                                          const Address& grad_z) const {
  Params statics = band_statics(builder);
  statics.insert({{"K", weight_.columns},
                  {"N", round_up(weight_.rows, 16)},
                  {"CENTRED", weight_.folded.kind == "layer"},
                  {"SUMS", parts.exists()}});
  Arguments arguments = pair_arguments(builder, grid, z, packed_);
  arguments.insert({{"grad_z", grad_z}, {"normed", normed}, {"parts", parts}, {"grads", grads.address}});
  builder.launch("pair_logits_backward", statics, arguments);
}

void PairProjectionBackward::weight_gradients(PlanBuilder& builder, const RowGrid& grid, const Operand& normed,
                                              const Operand& grads) const {
  const Parts of_weights =
      weight_gradient_parts(builder, grads, normed, grid.rows(), grads.row_stride, normed.row_stride);
  unfold(builder, of_weights, column_sum_parts(builder, grads, grid.rows(), grads.row_stride), 0);
}

void PairProjectionBackward::unfold(PlanBuilder& builder, const Parts& of_weights, const Parts& of_biases,
                                    std::int64_t first_bias) const {
  Totals totals;
  const auto total = [&](const Parts& parts, std::int64_t first, std::int64_t count) {
    Address sums = builder.buffer(f32, count);
    totals.add(parts, sums, first, count);
    return sums;
  };
  const std::int64_t height = round_up(weight_.rows, 16);
  const Address grad_folded_w = total(of_weights, 0, height * weight_.columns);
  const Address grad_folded_b = total(of_biases, first_bias, height);
  totals.launch(builder);
  builder.launch("unfold_norm", {{"T", builder.statics().at("weight_dtype")}},
                 {{"layers", weight_.rows / weight_.layer_rows},
                  {"layer_rows", weight_.layer_rows},
                  {"columns", weight_.columns},
                  {"grad_w", grad_weight_},
                  {"grad_b", grad_bias_},
                  {"grad_gamma", weight_.folded.grad_weight},
                  {"grad_beta", weight_.folded.grad_bias},
                  {"grad_folded_w", grad_folded_w},
                  {"grad_folded_b", grad_folded_b},
                  {"w", weight_.address},
                  {"layer_stride", weight_.layer_stride},
                  {"row_stride", weight_.row_stride},
                  {"column_stride", weight_.column_stride},
                  {"gamma", weight_.folded.weight},
                  {"beta", weight_.folded.bias}});
}

}  // namespace warpkiln::detail
