#pragma once

#include "plan/op_definition.hpp"

namespace warpkiln::detail {

std::vector<OpCase> tensor_product_cases(int derivatives);

}  // namespace warpkiln::detail
