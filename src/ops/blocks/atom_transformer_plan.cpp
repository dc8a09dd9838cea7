// A launch of `atom_stack` runs several layers. A layer's weights are packed as the images of the stages in which that
// kernel reads them.
#include "ops/blocks/stack_layers.hpp"
#include "ops/described_ops.hpp"
#include "ops/layers/params.hpp"

namespace warpkiln::detail::atom_transformer_plan {
namespace {

constexpr std::int64_t kWidth = 128;
constexpr std::int64_t kGroup = 32;  // The channels of a head, and the hidden channels of a stage.
/// Each of them makes a block wait for one more of those after it, which must find room on the GPU.
constexpr std::int64_t kLayersInLaunch = 4;
constexpr std::int64_t kSquare = kWidth * kWidth;
/// Zeros before and after a sample's keys, and what the last block's copy reads past those.
constexpr std::int64_t kSpareKeyRows = 48 + 192 + 96;

/// A layer is a stage for each of w_k, w_v, w_q, w_g and w_o, and then stages of [a b c] and a part of w_s.
void pack(PlanBuilder& builder, const StackLayers& layers, const Address& weights, std::int64_t layer_elements) {
  const std::int64_t block = 128 / element_bytes(builder);
  const std::int64_t chunk = (layers.factor_count + 1) * kGroup * kWidth;
  const std::map<std::string, std::int64_t> offsets{{"w_k", 0},
                                                    {"w_v", kSquare},
                                                    {"w_q", 2 * kSquare},
                                                    {"w_g", 3 * kSquare},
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
    if (offset < 5 * kSquare) {
      job.tiling = {block, kWidth * block, kGroup * block};
    } else if (matrix == "w_s") {
      job.tiling = {kGroup, chunk, kGroup * kGroup};
    } else {
      job.tiling = {block, layers.factor_count * kGroup * block, chunk};
    }
    job.launch(builder);
  }
}

/// Returns the arguments `starts` and `kept`. It also clears the counts.
Arguments describe_windows(PlanBuilder& builder, const Address& counts, const Expr& count_size) {
  const Expr windows = builder.size("B") * ceil_div(builder.size("U"), 32);
  const Strided mask = builder.given("mask");
  Arguments results{{"starts", builder.buffer(i32, windows)}, {"kept", builder.buffer(u32, 4 * windows)}};
  Arguments arguments{{"mask", mask.address},
                      {"counts", counts},
                      {"count_size", count_size},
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
  const Expr layer_counts = builder.size("S") * ceil_div(builder.size("U"), 64);
  const Address counts = builder.buffer(u32, layers.count * layer_counts);
  Arguments common = describe_windows(builder, counts, layers.count * layer_counts);
  common.insert(
      {{"y", builder.address("y")},
       {"keys", scratch(builder, std::min(layers.count, kLayersInLaunch) * builder.size("S") * key_rows * 2 * kWidth)},
       {"key_rows", key_rows},
       {"all_samples", builder.size("S")}});
  bind_strides(common, "bias", {"layer", "batch", "head", "query"}, layers.bias.strides);
  const Params statics{{"T", op.at("dtype")},
                       {"PRECISION", product_precision(op)},
                       {"WGMMA", uses_hopper(builder) && element_bytes(builder) == 2},
                       {"BIAS_T", op.at("bias_dtype")},
                       {"HIDDEN", layers.hidden},
                       {"FACTORS", layers.factor_count},
                       {"KEY_NORM", op.at("key_norm")}};
  for (std::int64_t first = 0; first < layers.count; first += kLayersInLaunch) {
    Arguments arguments = layers.modulation(2 * first, layers.norms * first);
    arguments.insert(common.begin(), common.end());
    arguments.insert({{"x", first == 0 ? layers.x : builder.address("y")},
                      {"written", counts + first * layer_counts},
                      {"weights", weights + first * layer_elements},
                      {"affine", layers.affine(first, "w_q")},
                      {"factors", layers.factors(first, "w_q")},
                      {"logit_factors", layers.logit_factor(first)},
                      {"bias", layers.bias.address + first * layers.bias.stride(0)},
                      {"layers", std::min(kLayersInLaunch, layers.count - first)}});
    builder.launch("atom_stack", statics, arguments);
  }
}

}  // namespace

Planner forward_planner() { return stack_planner({"atom_stack", "window_masks"}, forward); }

}  // namespace warpkiln::detail::atom_transformer_plan
