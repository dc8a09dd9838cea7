#pragma once

#include "ops/description/op_description.hpp"

namespace warpkiln::detail {

OpDescription describe_windowed_attention();
Planner windowed_attention_planner();
Planner windowed_attention_backward_planner();

}  // namespace warpkiln::detail
