#pragma once

#include "ops/equivariant/polynomial_plan.hpp"

namespace warpkiln::detail {

/// Term by term in float64, visiting only the batch rows that reach the rows asked for. `params` give the sizes.
ReferenceOutputs polynomial_reference(const PolynomialCall& call, const Params& params, const ReferenceInputs& inputs,
                                      const ReferenceRows& rows);

}  // namespace warpkiln::detail
