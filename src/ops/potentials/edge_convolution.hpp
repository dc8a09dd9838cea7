#pragma once

#include "plan/op_definition.hpp"

namespace warpkiln::detail {

std::shared_ptr<const OpDefinition> make_edge_convolution();
/// From the gradient of an energy by the convolution's result, it gives forces, virials and the gradient of x.
std::shared_ptr<const OpDefinition> make_edge_convolution_forces();

}  // namespace warpkiln::detail
