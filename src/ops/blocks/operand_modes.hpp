#pragma once

#include <string>
#include <vector>

#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"

/// What the descriptions of the stacks and of their modulation share.
namespace warpkiln::detail {

ParamSpec operand_precision_param();
/// `own`, after `precision`, `backend`, `weight_dtype`, `layers`, `C` and `eps`.
std::vector<ParamSpec> with_stack_statics(std::vector<ParamSpec> own, std::int64_t layers, std::int64_t width);
/// Of the operands that `precision` names.
DType operand_dtype(const Params& statics);

/// The tensors `scales`, `shifts`, `gates` and `ranges`, for `norms` norms in each layer.
std::vector<TensorSpec> modulation_tensors(const Params& statics, Role role, const std::string& norms);

/// Every precision on both back ends.
Factor operand_modes();

}  // namespace warpkiln::detail
