#pragma once

#include "ops/reference/tape.hpp"

namespace warpkiln::detail::reference {

/// The exact one: x times the normal distribution function of x.
Array gelu(Tape& tape, const Array& x);

}  // namespace warpkiln::detail::reference
