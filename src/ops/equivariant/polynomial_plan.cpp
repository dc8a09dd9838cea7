#include "ops/equivariant/polynomial_plan.hpp"

namespace warpkiln::detail {

std::string polynomial_alignment_test(const PolynomialCall& /*call*/) { return "1"; }
Strings polynomial_templates() { return {}; }
void plan_polynomial(PlanBuilder& /*builder*/, const PolynomialCall& /*call*/) {}

}  // namespace warpkiln::detail
