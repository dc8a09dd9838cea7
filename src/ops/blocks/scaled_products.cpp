#include "ops/blocks/scaled_products.hpp"

#include "ops/layers/params.hpp"

namespace warpkiln::detail {

std::int64_t weight_planes(const PlanBuilder& builder) {
  return product_precision(builder.statics()) == "tf32x3" ? 2 : 1;
}

void ScaledPacking::launch(PlanBuilder& builder) const {
  const View source = builder.tensor(tensor);
  const bool has_parts = source.shape.size() == 4;
  const bool is_tiled = tiling.block_columns > 0;
  const std::string precision = product_precision(builder.statics());
  const Expr columns = source.shape.back();
  builder.launch("pack_scaled",
                 {{"T", packed.dtype()},
                  {"SOURCE", source.dtype()},
                  {"FORM", is_tiled || precision == "native" ? "plain" : precision}},
                 {{"layers", source.shape[0]},
                  {"packed", packed},
                  {"lengths", lengths},
                  {"sums", sums},
                  {"source", source.address},
                  {"gains", gains},
                  {"input_lengths", input_lengths},
                  {"layer_stride", source.strides[0]},
                  {"part_stride", has_parts ? source.strides[1] : 0},
                  {"row_stride", source.strides.end()[-2]},
                  {"column_stride", source.strides.back()},
                  {"parts", has_parts ? source.shape[1] : 1},
                  {"rows", source.shape.end()[-2]},
                  {"columns", columns},
                  {"input_factors", input_factors},
                  {"lengths_stride", lengths_stride},
                  {"packed_layer_stride", layer_stride},
                  {"packed_block_stride", tiling.block_stride},
                  {"packed_group_stride", is_tiled ? tiling.group_stride : 32 * columns},
                  {"packed_plane_stride", plane_stride},
                  {"block_columns", is_tiled ? tiling.block_columns : columns},
                  {"is_tiled", is_tiled},
                  {"rows_in_lane_order", rows_in_lane_order},
                  {"depth_in_lane_order", depth_in_lane_order}},
                 PlanBuilder::Phase::prepare);
}

void ScaledProduct::launch(PlanBuilder& builder) const {
  const std::int64_t matrix = weight_planes(builder) * columns * depth;
  builder.launch(uses_hopper(builder) ? "scaled_gemm_hopper" : "scaled_gemm_portable",
                 {{"T", x.dtype()},
                  {"OUT_T", y.dtype()},
                  {"PRECISION", product_precision(builder.statics())},
                  {"K", depth},
                  {"N", columns},
                  {"FORM", form},
                  {"PRODUCTS", factors},
                  {"POWER", bounds ? power : 0},
                  {"MEANS", means.exists()}},
                 {{"y", y},
                  {"x", x},
                  {"w0", weights},
                  {"w1", factors > 1 ? weights + matrix : Address()},
                  {"w2", factors > 2 ? weights + 2 * matrix : Address()},
                  {"affine", affine},
                  {"sums", sums},
                  {"bounds", bounds},
                  {"means", means},
                  {"rows", rows},
                  {"ahead", ahead.first},
                  {"ahead_bytes", ahead.bytes},
                  {"also_ahead", also_ahead.first},
                  {"also_ahead_bytes", also_ahead.bytes}});
}

}  // namespace warpkiln::detail
