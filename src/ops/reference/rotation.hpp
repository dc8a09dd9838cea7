#pragma once

#include "ops/reference/tape.hpp"

namespace warpkiln::detail::reference {

/// Turns the channel pairs (i, i + half) of x [..., H, D] by cos and sin [..., half], which get no gradient.
Array rotate_pairs(Tape& tape, const Array& x, const Array& cos, const Array& sin);

}  // namespace warpkiln::detail::reference
