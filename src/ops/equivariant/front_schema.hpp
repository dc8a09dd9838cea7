#pragma once

#include "ops/equivariant/front.hpp"

namespace warpkiln::detail {

/// Of the op with that many derivatives.
std::string op_name(const Front& front, int derivatives);
std::string op_summary(const Front& front, int derivatives);
Schema op_schema(const Front& front, int derivatives);

/// `rows`, `rows1` or `rows2`.
std::string batch_size_name(std::size_t axis);
/// The flag that says whether an operand of that op is given; empty if it always is.
std::string operand_flag(const Front& front, int derivatives, const std::string& name, bool is_output);
/// The front's operand that `name` is, or is a gradient of; null if the front lists none.
const Front::Operand* origin_of(const Front& front, std::string_view name);

}  // namespace warpkiln::detail
