#pragma once

#include "network/dataflow.hpp"

namespace warpkiln::detail::network {

/// Cuts each triangle op that adds its residual into an opening, a core and a closing. It then joins each closing with
/// what reads it, a transition, a pair bias or the next opening, into one node of the op `pair_rows`.
void regroup_pair_ops(Dataflow& flow);

}  // namespace warpkiln::detail::network
