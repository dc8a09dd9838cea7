#pragma once

#include <string_view>

#include "warpkiln/network.hpp"

namespace warpkiln::detail {

/// A network of the library by its name. Throws if there is none, or if `params` do not suit it.
Network library_network(std::string_view name, const Params& params);

/// The networks of a model such as `boltz2`, or the one network of that name, or none. Each takes those of `params`
/// that it has. Throws if there is one that none has.
std::map<std::string, Network> library_model(std::string_view name, const Params& params);

}  // namespace warpkiln::detail
