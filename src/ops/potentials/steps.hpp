#pragma once

#include "recipe/schema.hpp"
#include "warpkiln/network.hpp"

/// Networks that take atoms to their energy, forces and virial. docs/potentials.md lists their tensors.
namespace warpkiln::detail::potentials {

Schema mace_schema();
Network mace_step(const Params& params);

Schema nequip_schema();
Network nequip_step(const Params& params);

}  // namespace warpkiln::detail::potentials
