#include "ops/msa/bias_average.hpp"

#include "base/fail.hpp"
#include "ops/msa/scatter_matmul.hpp"

namespace warpkiln::detail {
namespace {

constexpr const char* kPitch = "round_up(L, 8)";  // Of the weights and their gradient.
constexpr const char* kWeights = "softmax_weights";

Operand rows_of(const Strided& operand, const std::string& sequences) {
  return {operand.address, operand.strides.empty() ? sequences + " * D" : operand.strides[2]};
}

ScatterMatmul::Groups groups_of(const PlanBuilder& builder, const Strided& operand) {
  if (operand.strides.empty()) return {};
  return {integer_of(builder.statics(), "D"), {operand.strides[0], operand.strides[3], operand.strides[1]}};
}

}  // namespace

GroupedRows BiasAverage::rows(const PlanBuilder& builder, const std::string& sequences) {
  return {{"B", sequences, "L"}, integer_of(builder.statics(), "H"), integer_of(builder.statics(), "D"), true};
}

Strided BiasAverage::by_head(const std::string& address, const std::string& sequences) {
  const Strings strides = contiguous(address, {"B", "H", "L", sequences, "D"}).strides;
  return {address, {strides[0], strides[3], strides[2], strides[1]}};
}

BiasAverage::BiasAverage(PlanBuilder& builder, Strided logits, DType logit_dtype, Strided mask)
    : builder_(builder), logits_(std::move(logits)), logit_dtype_(logit_dtype), mask_(std::move(mask)) {
  scratch(builder, kWeights, fmt::format("B * H * L * {}", kPitch));
  launch_softmax({kWeights, kPitch}, dtype_of(builder.statics(), "dtype"), kNull, "0");
}

void BiasAverage::average(const Strided& out, const Strided& values, const std::string& sequences) const {
  multiply(out, false, values, sequences);
}

void BiasAverage::value_gradient(const Strided& out, const Strided& grad_averages, const std::string& sequences) const {
  multiply(out, true, grad_averages, sequences);
}

void BiasAverage::logit_gradient(const std::string& out, DType dtype, const Strided& grad_averages,
                                 const Strided& values, const std::string& sequences) const {
  const std::string depth = sequences + " * D";
  // The product is small and deep, so it is cut into enough slices to give every SM a few tiles.
  const std::string slices =
      fmt::format("max(1, min({} / 1024, 4 * sm_count / max(1, B * H * ceil_div(L, 128) * ceil_div(L, 128))))", depth);
  const std::string parts = "parts_of_grad_softmax";
  builder_.buffer(parts, fmt::format("B * H * {} * L * {} * 4", slices, kPitch), PlanBuilder::Phase::run);
  ScatterMatmul{.out = ScatterMatmul::Output::plain(parts, "L", kPitch, f32),
                .a = rows_of(grad_averages, sequences),
                .b = rows_of(values, sequences),
                .rows = "L",
                .columns = "L",
                .depth = depth,
                .batch = "B * H",
                .slices = slices,
                .a_groups = groups_of(builder_, grad_averages),
                .b_groups = groups_of(builder_, values),
                .operand_heads = "H"}
      .launch(builder_);
  launch_softmax({out, "L"}, dtype, parts, slices);
}

void BiasAverage::multiply(const Strided& out, bool transposed, const Strided& operand,
                           const std::string& sequences) const {
  const std::string columns = sequences + " * D";
  ScatterMatmul{.out = {.address = out.address,
                        .batch_stride = out.strides[0],
                        .row_group_stride = out.strides[2],
                        .column_group_stride = out.strides[1],
                        .column_group = integer_of(builder_.statics(), "D"),
                        .heads = "H",
                        .head_stride = out.strides[3]},
                .a = {kWeights, kPitch},
                .b = rows_of(operand, sequences),
                .rows = "L",
                .columns = columns,
                .depth = "L",
                .batch = "B * H",
                .transposed_a = transposed,
                .transposed_b = true,
                .b_groups = groups_of(builder_, operand),
                .operand_heads = "H"}
      .launch(builder_);
}

void BiasAverage::launch_softmax(const Operand& out, DType dtype, const std::string& parts,
                                 const std::string& slices) const {
  const bool masked = mask_.address != kNull;
  PlanBuilder::Bindings bindings{{"out", out.address},
                                 {"out_stride", out.row_stride},
                                 {"logits", logits_.address},
                                 {"mask", mask_.address},
                                 {"inf", real_argument(masked ? real_of(builder_.statics(), "inf") : 0)},
                                 {"parts", parts},
                                 {"part_stride", kPitch},
                                 {"slices", slices},
                                 {"rows", "B * H * L"},
                                 {"heads", "H"},
                                 {"tokens", "L"}};
  bind_strides(bindings, "", {"batch", "head", "query", "key"}, logits_.strides);
  bind_strides(bindings, "mask", {"batch", "query", "key"}, mask_.strides);
  builder_.launch("softmax_rows",
                  {{"T", logit_dtype_},
                   {"OUT_T", dtype},
                   {"MASKED", masked},
                   {"MASK_T", masked ? dtype_of(builder_.statics(), "mask_dtype") : logit_dtype_},
                   {"BACKWARD", parts != kNull}},
                  bindings);
}

}  // namespace warpkiln::detail
