#pragma once

#include "ops/reference/tape.hpp"

namespace warpkiln::detail::reference {

/// Of two arrays of one shape. Both get gradients.
Array multiply(Tape& tape, const Array& left, const Array& right);

}  // namespace warpkiln::detail::reference
