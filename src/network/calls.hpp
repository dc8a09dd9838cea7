#pragma once

#include "network/lowered_network.hpp"
#include "network/schedule.hpp"

/// Turns a schedule's tasks into calls of ops and templates.
namespace warpkiln::detail::network {

/// Checks each task's tensors as its op does, and gives it a call with no plan yet.
void read_calls(const LoweredNetwork& network, Schedule& schedule);
/// Gives each call its plan for the GPU of `stream`, with its kernels loaded.
void load_calls(const LoweredNetwork& network, Schedule& schedule, CUstream stream, bool borrows_plans);
/// The same with no GPU and no kernels, for explaining.
void plan_calls(const LoweredNetwork& network, Schedule& schedule, const Target& target, int sm_count);
/// Whether `load_calls` would give the same plans again. Tuning and compiles in the background replace them.
bool has_current_plans(const Schedule& schedule, const Device& device);

/// What prewarming, bundling and tuning take: the problem and sizes of each call at the example sizes.
Requests requests_of(const LoweredNetwork& network);

}  // namespace warpkiln::detail::network
