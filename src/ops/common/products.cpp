#include "ops/common/products.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ops/common/params.hpp"
#include "ops/common/views.hpp"

namespace warpkiln::detail {
namespace {

/// TF32 `wgmma` cannot transpose b, and TMA can round it but not split it.
bool suits_hopper(const PlanBuilder& builder, const Matmul& product) {
  const std::string precision = product_precision(builder.statics());
  return uses_hopper(builder) &&
         (precision == "native" ||
          !(product.transposed_b || (precision != "tf32" && (product.transposed_a || product.raw_b))));
}

void launch_matmul(PlanBuilder& builder, const Matmul& product, Params statics) {
  const bool hopper = suits_hopper(builder, product);
  statics.insert({{"T", builder.statics().at("dtype")},
                  {"PRECISION", product_precision(builder.statics())},
                  {"TRANSPOSED_A", product.transposed_a},
                  {"TRANSPOSED_B", product.transposed_b},
                  {"ALIGNED_OUTPUT", product.aligned_output}});
  if (!hopper) statics["RAW_B"] = product.raw_b && !product.transposed_b && element_bytes(builder) == 4;
  builder.launch(hopper ? "matmul_hopper" : "matmul_portable", statics,
                 {{"rows", product.rows},
                  {"columns", product.columns},
                  {"depth", product.depth},
                  {"batch", product.batch},
                  {"a", product.a.address},
                  {"a_stride", product.a.row_stride},
                  {"b", product.b.address},
                  {"b_stride", product.b.row_stride},
                  {"out", product.out.address},
                  {"out_map", product.out.address},
                  {"out_stride", product.out.row_stride}});
}

/// The least run of layers that covers those whose `tensor` has its gradient wanted.
struct WantedRun {
  struct Share {
    std::string out;
    std::int64_t first;
    std::int64_t width;
  };
  std::int64_t first = 0;
  std::int64_t width = 0;
  std::vector<Share> shares;

  WantedRun(const PlanBuilder& builder, const std::vector<Layer>& layers, std::string Layer::*tensor) {
    std::int64_t column = 0;
    for (const Layer& layer : layers) {
      if (const std::string out = wanted(builder, layer.*tensor); out != kNull) {
        if (shares.empty()) first = column;
        shares.push_back({out, column - first, layer.width});
        width = round_up(column - first + layer.width, 8);
      }
      column += layer.width;
    }
  }

  Operand of(const Operand& grads) const { return {advanced(grads.address, std::to_string(first)), grads.row_stride}; }

  void finish(PlanBuilder& builder, const Parts& parts, std::int64_t each) const {
    for (const Share& share : shares) {
      parts.finish(builder, share.out, std::to_string(share.first * each), std::to_string(share.width * each));
    }
  }
};

}  // namespace

void Matmul::launch(PlanBuilder& builder) const { launch_matmul(builder, *this, {}); }

void Parts::reserve(PlanBuilder& builder, const std::string& name) {
  address = "parts_of_" + name;
  builder.buffer(address, fmt::format("{} * ({}) * 4", slices, width), PlanBuilder::Phase::run);
}

void Parts::finish(PlanBuilder& builder, const std::string& out, const std::string& first, const std::string& count,
                   std::optional<DType> dtype) const {
  if (out == kNull) return;
  sum_parts(builder, out, dtype.value_or(dtype_of(builder.statics(), "weight_dtype")),
            {fmt::format("{} + ({}) * 4", address, first), width}, slices, count, true);
}

Parts weight_gradient_parts(PlanBuilder& builder, const std::string& name, const Operand& grads, const Operand& input,
                            const std::string& rows, const std::string& height, const std::string& depth) {
  Matmul product{{kNull, depth}, grads, input, height, depth, rows};
  product.transposed_a = product.transposed_b = true;
  // Enough slices to give every SM a tile of the usual size, or two where two blocks fit.
  product.batch = fmt::format("min(ceil_div({}, 256), max(1, {} * sm_count / (ceil_div({}, 128) * ceil_div({}, 128))))",
                              rows, suits_hopper(builder, product) ? 1 : 2, height, depth);
  Parts parts{kNull, product.batch, fmt::format("({}) * ({})", height, depth)};
  parts.reserve(builder, name);
  product.out.address = parts.address;
  launch_matmul(builder, product, {{"OUT_T", f32}, {"SPLIT_DEPTH", true}});
  return parts;
}

Parts column_sum_parts(PlanBuilder& builder, const std::string& name, const Operand& grads, const std::string& rows,
                       const std::string& columns) {
  Parts parts{kNull, fmt::format("min(ceil_div({}, 256), 4 * sm_count)", rows), columns};
  parts.reserve(builder, name);
  builder.launch("sum_rows", {{"T", builder.statics().at("dtype")}},
                 {{"rows", rows},
                  {"columns", columns},
                  {"slices", parts.slices},
                  {"out", parts.address},
                  {"source", grads.address},
                  {"stride", grads.row_stride}});
  return parts;
}

void layer_gradients(PlanBuilder& builder, const std::vector<Layer>& layers, const Operand& grads, const Operand& input,
                     const std::string& rows, std::int64_t depth) {
  if (const WantedRun run(builder, layers, &Layer::weight); !run.shares.empty()) {
    run.finish(builder,
               weight_gradient_parts(builder, run.shares[0].out, run.of(grads), input, rows, std::to_string(run.width),
                                     std::to_string(depth)),
               depth);
  }
  if (const WantedRun run(builder, layers, &Layer::bias); !run.shares.empty()) {
    run.finish(builder, column_sum_parts(builder, run.shares[0].out, run.of(grads), rows, std::to_string(run.width)),
               1);
  }
}

void sum_parts(PlanBuilder& builder, const std::string& out, DType dtype, const Operand& parts, const std::string& rows,
               const std::string& columns, bool aligned) {
  builder.launch("sum_rows", {{"OUT_T", dtype}, {"ALIGNED", aligned}},
                 {{"rows", rows},
                  {"columns", columns},
                  {"slices", "1"},
                  {"out", out},
                  {"source", parts.address},
                  {"stride", parts.row_stride}});
}

}  // namespace warpkiln::detail
