#pragma once

#include "ops/equivariant/polynomial_plan.hpp"

namespace warpkiln::detail {

/// Plans `out` if it is a sum of the rows' outer products, as the gradient of a dense product's shared weights is.
/// Returns whether it did.
bool plan_outer_output(PlanBuilder& builder, const PolynomialCall& call, const polynomial::Operand& out);

}  // namespace warpkiln::detail
