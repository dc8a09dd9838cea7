#pragma once

#include "ops/description/op_description.hpp"

namespace warpkiln::detail {

/// The op's typical problems, at sizes that its reference can afford, with each kind of input in each mode that models
/// run in. They serve its backward too.
std::vector<OpCase> hard_cases_of(const OpDescription& description,
                                  const std::function<Strings(const Params& statics)>& modes);

}  // namespace warpkiln::detail
