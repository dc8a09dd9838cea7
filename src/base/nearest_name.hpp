#pragma once

#include "base/text.hpp"

namespace warpkiln::detail {

/// The one of `known` that `name` may be a slip for.
std::optional<std::string> nearest_name(std::string_view name, const Strings& known);

}  // namespace warpkiln::detail
