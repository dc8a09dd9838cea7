#pragma once

#include "recipe/schema.hpp"
#include "warpkiln/network.hpp"

/// Boltz-2's `AtomDiffusion` module as networks, with the names that its state dict gives each weight.
namespace warpkiln::detail::boltz {

Schema diffusion_schema();
/// One call of the preconditioned denoiser.
Network denoiser(const Params& params);
/// The whole roll-out.
Network sampler(const Params& params);

}  // namespace warpkiln::detail::boltz
