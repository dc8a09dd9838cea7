#pragma once

#include "plan/op_definition.hpp"

namespace warpkiln::detail {

/// Makes a forward's cases those of `op`, a derivative of it: each gradient is laid out as its tensor, and some cases
/// leave gradients out.
void adapt_to_derivative(const OpDefinition& op, std::vector<OpCase>& cases);

}  // namespace warpkiln::detail
