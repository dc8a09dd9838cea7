#pragma once

#include "recipe/schema.hpp"
#include "warpkiln/network.hpp"

namespace warpkiln::detail::boltz {

Schema conditioning_schema();
/// Boltz-2's `DiffusionConditioning`: all that the sampler reads and that does not change between its steps.
Network conditioning(const Params& params);

}  // namespace warpkiln::detail::boltz
