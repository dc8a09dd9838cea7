#pragma once

#include "ops/equivariant/front.hpp"

namespace warpkiln::detail {

Front segmented_polynomial_front();
std::vector<OpCase> segmented_polynomial_cases(int derivatives);

}  // namespace warpkiln::detail
