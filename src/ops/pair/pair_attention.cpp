#include "ops/pair/pair_attention.hpp"

#include "ops/pair/pair_stages.hpp"

namespace warpkiln::detail {
namespace {

void orient_for_node(const PlanBuilder& builder, Exprs& strides) {
  if (text_of(builder.statics(), "node") == "ending") std::swap(strides[1], strides[2]);
}

}  // namespace

RowView oriented_pairs(const PlanBuilder& builder, const Operand& rows) {
  RowView view = RowView::plain(pair_grid(builder), rows);
  orient_for_node(builder, view.strides);
  return view;
}

Strided heads_of_pairs(const PlanBuilder& builder, const Operand& rows) {
  const Exprs strides = oriented_pairs(builder, rows).strides;
  return {rows.address, {strides[0], strides[1], builder.size("D"), strides[2]}};
}

Attention attention_over_pairs(const PlanBuilder& builder) {
  const Expr length = builder.size("L");
  Attention attention{.batch = builder.size("B"), .rows = length, .queries = length, .keys = length, .many_rows = true};
  attention.bias_in_base_2 = true;
  Strided mask = builder.given("mask");
  if (mask.address) orient_for_node(builder, mask.strides);
  attention.mask_with(mask, false);
  return attention;
}

void attend_over_pairs(PlanBuilder& builder, const Address& o, const std::array<Address, 3>& planes,
                       const Strided& bias, const Address& statistics) {
  const auto heads = [&](const Address& plane) {
    return heads_of_pairs(builder, {plane, builder.size("H") * builder.size("D")});
  };
  Attention attention = attention_over_pairs(builder);
  attention.q = heads(planes[0]);
  attention.k = heads(planes[1]);
  attention.v = heads(planes[2]);
  attention.bias = bias;
  attention.forward(builder, {.o = heads(o), .statistics = statistics, .only_for_backward = true});
}

}  // namespace warpkiln::detail
