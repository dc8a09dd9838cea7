#pragma once

#include <span>

#include "network/rules.hpp"
#include "plan/registry.hpp"
#include "warpkiln/network.hpp"

namespace warpkiln::detail {

/// The ops of this build: all of src/ops, or none.
std::span<const OpEntry> builtin_ops();
/// Their glue and fusions, or none.
const NetworkRules& builtin_network_rules();
/// The networks that a name such as `boltz2` or `boltz2_sampler` stands for, or none.
std::map<std::string, Network> builtin_model(std::string_view name, const Params& params);

}  // namespace warpkiln::detail
