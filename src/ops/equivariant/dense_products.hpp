#pragma once

#include "ops/equivariant/polynomial_plan.hpp"

namespace warpkiln::detail {

/// Plans the outputs that are sums of rows times matrices, where the matrices are shared or picked by an index: linear
/// layers, fully connected products, and their gradients by the features. Returns the call without those outputs.
PolynomialCall plan_dense_outputs(PlanBuilder& builder, const PolynomialCall& call);

}  // namespace warpkiln::detail
