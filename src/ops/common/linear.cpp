#include "ops/common/linear.hpp"

#include <algorithm>
#include <bit>

#include "ops/common/params.hpp"

namespace warpkiln::detail {
namespace {

bool suits_wgmma(const Params& statics) {
  const std::string precision = product_precision(statics);
  return precision == "native" || precision == "tf32";
}

}  // namespace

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
  const std::int64_t step = in_bands_ ? packer.group() : 8;
  packed_ = packer.stack(layers, round_up(part_width_, step), round_up(depth_, step),
                         in_bands_ ? Packing::for_bands() : Packing::for_gemm());
}

Linear Linear::transposed(WeightPacker& packer, std::vector<Weight> layers, std::int64_t depth) {
  for (Weight& layer : layers) layer = layer.transposed();
  if (layers.size() == 1 && layers.front().columns == depth) return {packer, layers};
  Linear linear;
  linear.packed_ = packer.side_by_side(layers, depth, Packing::for_gemm());
  linear.depth_ = depth;
  linear.width_ = linear.part_width_ = layers.front().rows;
  return linear;
}

void Linear::run(PlanBuilder& builder, const std::string& y, const std::string& x, const std::string& rows,
                 const std::string& residual, const Norm& norm, const std::string& spare) const {
  Params statics = band_statics(builder);
  statics.insert({{"K", depth_}, {"N", width_}, {"BIASED", packed_.biased}, {"RESIDUAL", residual != kNull}});
  PlanBuilder::Bindings bindings{{"y", y},
                                 {"y_stride", std::to_string(width_)},
                                 {"x", x},
                                 {"weights", packed_.weights},
                                 {"biases", packed_.biases},
                                 {"residual", residual},
                                 {"rows", rows}};
  if (in_bands_) {
    statics.merge(fused_norm_statics(builder, norm.affine()));
    statics["NORM"] = norm.kind;
    bindings.insert({{"norm_weight", norm.weight},
                     {"norm_bias", norm.bias},
                     {"eps", real_argument(norm.kind == "none" ? 0 : real_of(builder.statics(), "eps"))}});
    return builder.launch("project_rows", statics, bindings);
  }
  if (norm.kind != "none") {
    const RowGrid grid = RowGrid::flat(rows);
    const std::string stride = std::to_string(depth_);
    RowNorm{norm, grid, depth_}.forward(builder, RowView::plain(grid, {spare, stride}),
                                        RowView::plain(grid, {x, stride}));
    bindings["x"] = spare;
  }
  builder.launch(uses_hopper(builder) ? "linear_hopper" : "linear_portable", statics, bindings);
}

}  // namespace warpkiln::detail
