#include "ops/described_ops.hpp"
#include "ops/layers/products.hpp"
#include "ops/layers/views.hpp"

namespace warpkiln::detail::relative_position_plan {
namespace {

Expr table_is_aligned(const OpScope& scope) { return all_contiguous(scope, {"table"}); }
Expr bias_is_aligned(const OpScope& scope) { return all_contiguous(scope, {"bias"}); }
Expr gradient_is_aligned(const OpScope& scope) { return all_contiguous(scope, {"grad_y"}); }

std::vector<Requirement> requirements(const OpScope& scope) { return usual_requirements(scope, scope.size("M")); }

Params table_statics(const PlanBuilder& builder) {
  const Params& statics = builder.statics();
  return {{"T", statics.at("dtype")},
          {"INDEX_T", statics.at("index_dtype")},
          {"C", statics.at("C")},
          {"BUCKETS", statics.at("buckets")}};
}

/// Both kernels read every bucket, so they report a bad one themselves.
Arguments with_buckets(PlanBuilder& builder, Arguments arguments) {
  arguments.merge(builder.report_on_indices({"bucket"}));
  arguments.insert({{"bucket", builder.address("bucket")},
                    {"bucket_stride", builder.tensor("bucket").strides[0]},
                    {"rows", builder.size("M")}});
  return arguments;
}

void forward(PlanBuilder& builder) {
  const Address table = readable(builder, "table", builder.variant("aligned")).address;
  Address bias = builder.address("bias");
  if (bias && !builder.variant("aligned_bias")) {
    const Exprs shape{1, builder.size("C")};
    bias = padded_copy(builder, {bias, {0, builder.tensor("bias").strides[0]}}, bias.dtype(), shape, shape).address;
  }
  builder.launch("look_up_rows", table_statics(builder),
                 with_buckets(builder, {{"y", builder.address("y")}, {"table", table}, {"bias", bias}}));
}

void backward(PlanBuilder& builder) {
  const Address grad_y = readable(builder, "grad_y", builder.variant("aligned")).address;
  const Expr width = builder.size("C");
  const Expr table = builder.size("buckets") * width;
  Parts parts{min(ceil_div(builder.size("M"), 512), max(1, builder.sm_count() / ceil_div(width, 32))), table + width};
  parts.reserve(builder);
  builder.launch("sum_buckets", table_statics(builder),
                 with_buckets(builder, {{"parts", parts.address}, {"source", grad_y}, {"slices", parts.slices}}));
  Totals totals;
  totals.add(parts, wanted(builder, "table"), 0, table);
  totals.add(parts, wanted(builder, "bias"), table, width);
  totals.launch(builder);
}

}  // namespace

Planner forward_planner() {
  return {{"look_up_rows", "copy_strided"},
          {{"aligned", table_is_aligned}, {"aligned_bias", bias_is_aligned}},
          requirements,
          forward};
}

Planner backward_planner() {
  return {{"sum_buckets", "sum_rows", "copy_strided"}, {{"aligned", gradient_is_aligned}}, requirements, backward};
}

}  // namespace warpkiln::detail::relative_position_plan
