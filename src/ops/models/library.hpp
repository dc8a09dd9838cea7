#pragma once

#include <string_view>

#include "warpkiln/network.hpp"

namespace warpkiln::detail {

/// A network of the library by its name. Throws if there is none, or if `params` do not suit it.
Network library_network(std::string_view name, const Params& params);

}  // namespace warpkiln::detail
