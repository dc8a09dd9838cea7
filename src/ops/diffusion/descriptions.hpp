#pragma once

#include "ops/description/op_description.hpp"

namespace warpkiln::detail {

OpDescription describe_adaptive_layer_norm();
OpDescription describe_conditioned_transition();
OpDescription describe_layer_norm_linear();
OpDescription describe_gated_projection();
OpDescription describe_rms_norm();
OpDescription describe_rope();

}  // namespace warpkiln::detail
