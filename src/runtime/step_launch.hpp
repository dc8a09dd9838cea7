#pragma once

#include <cstdint>

#include "recipe/signature.hpp"
#include "runtime/loaded_kernel.hpp"

namespace warpkiln::detail {

/// Throws, naming the argument, unless the manifest's arguments have the sizes that the kernel was compiled with.
void check_signature(const LoadedKernel& kernel, const Signature& signature);

/// Works out the geometry, the computed arguments and the TMA descriptors from `slots`, and launches.
/// Returns false if the grid is empty, so that nothing was launched.
bool launch_step(const LoadedKernel& kernel, const Signature& signature, const std::int64_t* slots, CUstream stream);

}  // namespace warpkiln::detail
