#include "ops/layers/linear.hpp"

#include <algorithm>
#include <bit>

#include "ops/layers/params.hpp"

namespace warpkiln::detail {
namespace {

/// Of a layer whose norm is the prologue of its product. Each further tile of columns would repeat the norm.
constexpr std::int64_t kMostNormedColumns = 128;

}  // namespace

bool suits_wgmma(const Params& statics) {
  const std::string precision = product_precision(statics);
  return precision == "native" || precision == "tf32";
}

bool fits_bands(const PlanBuilder& builder, std::int64_t width, std::int64_t most_bytes) {
  return suits_wgmma(builder.statics()) && width * element_bytes(builder) <= most_bytes;
}

std::int64_t tile_width(std::int64_t channels) {
  return static_cast<std::int64_t>(std::bit_ceil(std::max<std::uint64_t>(channels, 32)));
}

Params band_statics(const PlanBuilder& builder) {
  const Params& statics = builder.statics();
  return {{"T", statics.at("dtype")},
          {"PRECISION", product_precision(statics)},
          {"WGMMA", uses_hopper(builder) && suits_wgmma(statics)}};
}

Linear::Linear(WeightPacker& packer, const std::vector<Weight>& layers, std::int64_t most_band_bytes)
    : depth_(layers.front().columns),
      part_width_(round_up(layers.front().rows, layers.size() > 1 ? packer.group() : 8)),
      width_(part_width_ * std::ssize(layers)),
      in_bands_(fits_bands(packer.builder(), depth_, most_band_bytes)) {
  const Weight& first = layers.front();
  if (!in_bands_ && packer.is_plain() && !first.is_transposed &&
      (layers.size() == 1 || (layers.size() == 2 && !layers.back().bias))) {
    packed_ = packer.for_gemm(first);
    if (layers.size() == 2) second_ = layers.back().address;
    part_width_ = first.rows;
    width_ = part_width_ * std::ssize(layers);
    return;
  }
  const std::int64_t step = in_bands_ ? packer.group() : 8;
  packed_ = packer.stack(layers, round_up(part_width_, step), round_up(depth_, step),
                         in_bands_ ? Packing::for_bands() : Packing::for_gemm());
}

Linear Linear::transposed(WeightPacker& packer, std::vector<Weight> layers, std::int64_t depth,
                          std::int64_t most_band_bytes) {
  for (Weight& layer : layers) layer = layer.transposed();
  const bool whole = layers.size() == 1 && layers.front().columns == depth;
  Linear linear;
  linear.transposed_ = whole && packer.is_plain() && element_bytes(packer.builder()) == 2 &&
                       !fits_bands(packer.builder(), depth, most_band_bytes);
  if (whole && !linear.transposed_) return {packer, layers, most_band_bytes};
  linear.packed_ = linear.transposed_ ? packer.for_gemm(layers.front().transposed())
                                      : packer.side_by_side(layers, depth, Packing::for_gemm());
  linear.depth_ = depth;
  linear.width_ = linear.part_width_ = layers.front().rows;
  return linear;
}

void Linear::run(PlanBuilder& builder, const Address& y, const Address& x, const Expr& rows, const Address& residual,
                 const Norm& norm, const Address& normed) const {
  if (in_bands_) {
    Params statics = band_statics(builder);
    statics.insert({{"K", depth_},
                    {"N", width_},
                    {"BIASED", packed_.biased},
                    {"RESIDUAL", residual.exists()},
                    {"NORM", norm.kind}});
    statics.merge(fused_norm_statics(builder, norm.affine()));
    return builder.launch("project_rows", statics,
                          {{"y", y},
                           {"y_stride", width_},
                           {"x", x},
                           {"weights", packed_.weights},
                           {"biases", packed_.biases},
                           {"residual", residual},
                           {"rows", rows},
                           {"norm_weight", norm.weight},
                           {"norm_bias", norm.bias},
                           {"eps", norm.kind == "none" ? 0.0 : eps_argument(builder)}});
  }
  Operand input{x, depth_};
  if (norm.kind != "none") {
    input.address = normed ? normed : scratch(builder, rows * depth_);
    const RowGrid grid = RowGrid::flat(rows);
    RowNorm{norm, grid, depth_}.forward(builder, RowView::plain(grid, input), RowView::plain(grid, {x, depth_}));
  }
  run_on_core(builder, y, input, rows, {.residual = residual});
}

bool Linear::suits_norm_prologue(const PlanBuilder& builder) const {
  return !in_bands_ && width_ <= kMostNormedColumns && uses_hopper(builder) && suits_wgmma(builder.statics());
}

Address Linear::second_weights() const { return second_ ? second_ : packed_.weights + part_width_ * depth_; }

Params Linear::core_statics(const PlanBuilder& builder) const {
  Params statics = packed_.gemm_statics(builder);
  statics.erase("BIAS_T");
  statics.insert({{"T", builder.statics().at("dtype")},
                  {"PRECISION", product_precision(builder.statics())},
                  {"K", depth_},
                  {"N", second_ ? part_width_ : width_},
                  {"TRANSPOSED", transposed_}});
  return statics;
}

void Linear::run_on_core(PlanBuilder& builder, const Address& y, const Operand& x, const Expr& rows,
                         const Epilogue& epilogue, const Norm& norm) const {
  const auto& [scale, residual, unscaled] = epilogue;
  Params statics = core_statics(builder);
  statics.merge(packed_.gemm_statics(builder));
  statics.insert({{"LAYERS", std::int64_t{second_ ? 2 : 1}},
                  {"KEEPS_UNSCALED", unscaled.exists()},
                  {"BIASED", packed_.biased},
                  {"SCALE", !scale.address  ? "none"
                            : scale.sigmoid ? "sigmoid"
                                            : "plain"},
                  {"RESIDUAL", residual.exists()}});
  Arguments arguments{{"y", y},
                      {"unscaled", unscaled},
                      {"x", x.address},
                      {"x_stride", x.row_stride},
                      {"rows", rows},
                      {"residual", residual},
                      {"weights", packed_.weights},
                      {"second_weights", second_},
                      {"biases", packed_.biases},
                      {"scale", scale.address},
                      {"samples", scale.samples},
                      {"length", scale.length}};
  if (!uses_hopper(builder)) return builder.launch("linear_portable", statics, arguments);
  const bool normed = norm.kind != "none";
  statics.insert({{"NORM", norm.kind},
                  {"NORM_WEIGHTED", norm.weight.exists()},
                  {"NORM_BIASED", norm.bias.exists()},
                  {"PARAM_T", fused_norm_statics(builder, norm.affine()).at("PARAM_T")}});
  arguments.insert({{"unnormed", normed ? x.address : Address()},
                    {"norm_weight", norm.weight},
                    {"norm_bias", norm.bias},
                    {"eps", normed ? eps_argument(builder) : 0.0}});
  builder.launch("linear_hopper", statics, arguments);
}

}  // namespace warpkiln::detail
