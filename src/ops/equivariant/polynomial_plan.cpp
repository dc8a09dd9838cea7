#include "ops/equivariant/polynomial_plan.hpp"

#include <array>

#include "ops/equivariant/dense_products.hpp"
#include "ops/equivariant/pass_plan.hpp"
#include "ops/equivariant/turned_inputs.hpp"
#include "ops/layers/index_watch.hpp"

namespace warpkiln::detail {

Strings polynomial_templates() {
  return {"polynomial",    "dense_product",       "narrow_product", "row_weights_product", "b_gradient",
          "outer_product", "dense_outer_product", "nonzero_spans",  "order_rows",          "sum_copies",
          "search_sorted", "count_ends",          "flatten_index",  "check_index",         "watch_indices"};
}

void plan_index_checks(PlanBuilder& builder, const PolynomialCall& call) {
  using polynomial::Index;
  constexpr std::array kOrders{"any", "sorted", "permuted", "counts"};
  std::vector<WatchedIndex> watched;
  for (std::size_t position = 0; position < call.polynomial.indices.size(); ++position) {
    const auto& [name, order, axis] = call.polynomial.indices[position];
    const bool counts = order == Index::Order::counts;
    const Expr places = call.batch_size(builder, axis);
    const Expr picked_rows = call.index_size(builder, position);
    const Expr& bound = counts ? places : picked_rows;
    if (!call.checks_indices) {
      watched.push_back({name, bound, order});
      continue;
    }
    builder.launch(
        "check_index", {{"T", call.index_dtype}, {"ORDER", kOrders.at(static_cast<std::size_t>(order))}},
        {{"entries", counts ? picked_rows : places},
         {"bound", bound},
         {"faults", builder.address(PolynomialCall::kFaultsTensor) + 2 * static_cast<std::int64_t>(position)},
         {"index", builder.address(name)},
         {"order", order == Index::Order::permuted ? builder.address(name + "_order") : Address()}});
  }
  watch_indices(builder, watched);
}

void plan_polynomial(PlanBuilder& builder, const PolynomialCall& call) {
  const PolynomialCall rest = plan_dense_outputs(builder, call);
  if (rest.polynomial.outputs.empty()) return;
  FlatBatch batch(builder, rest);
  plan_passes(builder, turn_shared_inputs(builder, batch), {call.math, false});
  plan_passes(builder, batch, {call.math, call.accumulates});
}

}  // namespace warpkiln::detail
