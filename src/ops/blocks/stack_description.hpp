#pragma once

#include <functional>

#include "ops/blocks/operand_modes.hpp"
#include "ops/description/op_description.hpp"

/// AlphaFold 3's transformer block, which the token stack and the atom stack share but for their attention.
namespace warpkiln::detail {

/// `own`, after those of `with_stack_statics`, the widths and the dtypes of the bias and the mask.
std::vector<ParamSpec> with_block_statics(std::vector<ParamSpec> own, std::int64_t layers, std::int64_t width,
                                          std::int64_t heads);
/// `keys` is the last axis of the bias.
std::vector<TensorSpec> stack_tensors(const Params& statics, const std::string& keys);
std::vector<Requirement> stack_size_rules(const OpScope& scope);
double stack_flops(const Params& params, double keys);

/// One sample's attention in one layer.
struct StackAttention {
  reference::Array q;  // These three are [1, H, U, D].
  reference::Array k;
  reference::Array v;
  reference::Array bias;  // [1, H, U, keys]
  reference::Array mask;  // [1, U], or null.
  double scale;
};
using Attend = std::function<reference::Array(const StackAttention&)>;

/// The rows of y on `grid`.
reference::Array stack_maths(reference::Tape& tape, const Params& params, const reference::Grid& grid,
                             const Attend& attend);

/// The factors that the cases of both stacks mix, after `own`.
std::vector<Factor> with_stack_factors(std::vector<Factor> own);

}  // namespace warpkiln::detail
