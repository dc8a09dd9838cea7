// A stack is one launch for each layer and one more, each cut where atoms must see each other's keys. A layer's weights
// are packed as the images of the stages in which `atom_block` reads them.
#include "ops/blocks/stack_layers.hpp"
#include "ops/described_ops.hpp"
#include "ops/layers/params.hpp"

namespace warpkiln::detail::atom_transformer_plan {
namespace {

constexpr std::int64_t kWidth = 128;
constexpr std::int64_t kGroup = 32;  // The channels of a head, and the hidden channels of a stage.
constexpr std::int64_t kSquare = kWidth * kWidth;
/// Zeros before and after a sample's keys, and what the last block's copy reads past those.
constexpr std::int64_t kSpareKeyRows = 48 + 192 + 96;

/// A layer is four stages of [q g] and [k v], one of w_o, and then stages of [a b c] and a part of w_s.
void pack(PlanBuilder& builder, const StackLayers& layers, const Address& weights, std::int64_t layer_elements) {
  const std::int64_t block = 128 / element_bytes(builder);
  const std::int64_t chunk = (layers.factor_count + 1) * kGroup * kWidth;
  const std::map<std::string, std::int64_t> offsets{{"w_q", 0},
                                                    {"w_g", kGroup * block},
                                                    {"w_k", kSquare / 2},
                                                    {"w_v", kSquare / 2 + kGroup * block},
                                                    {"w_o", 4 * kSquare},
                                                    {"w_a", 5 * kSquare},
                                                    {"w_b", 5 * kSquare + kGroup * block},
                                                    {"w_c", 5 * kSquare + 2 * kGroup * block},
                                                    {"w_s", 5 * kSquare + layers.factor_count * kGroup * kWidth}};
  for (const std::string& matrix : layers.matrices()) {
    const std::int64_t offset = offsets.at(matrix);
    ScaledPacking job = layers.packing(matrix, weights + offset, layer_elements);
    const bool makes_update = job.input_factors > 0;
    job.rows_in_lane_order = makes_update || matrix == "w_k" || matrix == "w_v";
    job.depth_in_lane_order = !makes_update;
    if (matrix == "w_o") {
      job.tiling = {block, kWidth * block, kGroup * block};
    } else if (matrix == "w_s") {
      job.tiling = {kGroup, chunk, kGroup * kGroup};
    } else if (offset < kSquare) {
      job.tiling = {block, 2 * kGroup * block, kSquare};
    } else {
      job.tiling = {block, layers.factor_count * kGroup * block, chunk};
    }
    job.launch(builder);
  }
}

/// Returns the arguments `starts` and `kept`.
Arguments describe_windows(PlanBuilder& builder) {
  const Expr windows = builder.size("B") * ceil_div(builder.size("U"), 32);
  const Strided mask = builder.given("mask");
  Arguments results{{"starts", builder.buffer(i32, windows)}, {"kept", builder.buffer(u32, 4 * windows)}};
  Arguments arguments{{"mask", mask.address},
                      {"batch_stride", mask.stride(0)},
                      {"atom_stride", mask.stride(1)},
                      {"length", builder.size("U")},
                      {"shifts_inward", text_of(builder.statics(), "edges") == "shift"},
                      {"batch", builder.size("B")}};
  arguments.insert(results.begin(), results.end());
  builder.launch("window_masks", {{"MASK_T", builder.statics().at("mask_dtype")}}, arguments);
  return results;
}

void forward(PlanBuilder& builder) {
  const Params& op = builder.statics();
  StackLayers layers(builder);
  const std::int64_t layer_elements = kWidth * (5 * kWidth + (layers.factor_count + 1) * layers.hidden);
  const Address weights =
      builder.buffer(dtype_of(op, "dtype"), layers.count * layer_elements, PlanBuilder::Phase::prepare);
  pack(builder, layers, weights, layer_elements);
  layers.launch_columns();

  const Expr key_rows = builder.size("U") + kSpareKeyRows;
  const Expr key_elements = builder.size("S") * key_rows * 2 * kWidth;
  const std::array keys{scratch(builder, key_elements), scratch(builder, key_elements)};
  Arguments common = describe_windows(builder);
  common.insert({{"y", builder.address("y")},
                 {"handed", scratch(builder, builder.size("S") * round_up(builder.size("U"), 16) * 2 * kWidth)},
                 {"key_rows", key_rows}});
  bind_strides(common, "bias", {"batch", "head", "query"}, layers.bias.axes({1, 2, 3}).strides);
  Params statics{{"T", op.at("dtype")},
                 {"PRECISION", product_precision(op)},
                 {"WGMMA", uses_hopper(builder) && element_bytes(builder) == 2},
                 {"BIAS_T", op.at("bias_dtype")},
                 {"HIDDEN", layers.hidden},
                 {"FACTORS", layers.factor_count},
                 {"KEY_NORM", op.at("key_norm")}};
  for (std::int64_t opened = 0; opened <= layers.count; ++opened) {
    const std::int64_t layer = std::max<std::int64_t>(opened - 1, 0);
    statics["PART"] = opened == 0 ? "first" : opened < layers.count ? "middle" : "last";
    Arguments arguments = layers.modulation(2 * layer, layers.norms * layer);
    arguments.insert(common.begin(), common.end());
    arguments.insert({{"next_keys", keys.at(static_cast<std::size_t>(opened % 2))},
                      {"keys", keys.at(static_cast<std::size_t>(layer % 2))},
                      {"x", layer == 0 ? layers.x : builder.address("y")},
                      {"x_is_interleaved", layer > 0},
                      {"closing", weights + layer * layer_elements + 4 * kSquare},
                      {"opening", weights + std::min(opened, layers.count - 1) * layer_elements},
                      {"affine", layers.affine(layer, "w_q")},
                      {"factors", layers.factors(layer, "w_q")},
                      {"logit_factor", layers.logit_factor(layer)},
                      {"bias", layers.bias.address + layer * layers.bias.stride(0)}});
    builder.launch("atom_block", statics, arguments);
  }
}

}  // namespace

Planner forward_planner() { return stack_planner({"atom_block", "window_masks"}, forward); }

}  // namespace warpkiln::detail::atom_transformer_plan
