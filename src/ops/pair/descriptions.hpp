#pragma once

#include "ops/description/op_description.hpp"

namespace warpkiln::detail {

OpDescription describe_layer_norm();
OpDescription describe_pair_bias();
OpDescription describe_transition();
OpDescription describe_triangle_multiply();
OpDescription describe_triangle_attention();
OpDescription describe_triangle_attention_block();
OpDescription describe_attention_pair_bias();

}  // namespace warpkiln::detail
