#pragma once

#include <vector>

#include "base/files.hpp"

namespace warpkiln::cli {

/// This kernel has Landlock, and this process may use it.
bool can_confine();

/// From now this thread, and those that it starts, can read the files under `readable` and touch no others. Where the
/// kernel can, it also bars TCP and signals to other processes. Throws if that fails.
void confine(const std::vector<detail::fs::path>& readable);

}  // namespace warpkiln::cli
