#pragma once

#include "plan/op_definition.hpp"

namespace warpkiln::detail {

std::shared_ptr<const OpDefinition> make_neighbour_list();

}  // namespace warpkiln::detail
