#pragma once

#include <functional>
#include <map>

#include "command.hpp"
#include "runtime/replay.hpp"

namespace warpkiln::cli {

/// Compiles into the cache what it lacks of `replay`, with a forked process for each of the pool's threads. Threads of
/// one process wait for each other inside NVRTC, which holds kernels like the ops' to about six cores' worth of eight.
///
/// It is only a head start: whatever fails or is not kept is simply still missing afterwards. `progress` is given how
/// many kernels are ready, and how many of those were compiled. Returns where each that it added came from.
std::map<Digest, Origin> compile_in_processes(
    Engine& engine, const Replay& replay, const std::function<void(std::size_t ready, std::size_t compiled)>& progress);

}  // namespace warpkiln::cli
