#pragma once

#include "recipe/schema.hpp"
#include "warpkiln/network.hpp"

namespace warpkiln::detail::boltz {

Schema confidence_schema();
/// Boltz-2's `ConfidenceModule` for N samples of each structure, up to its heads.
Network confidence(const Params& params);

}  // namespace warpkiln::detail::boltz
