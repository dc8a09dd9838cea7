#pragma once

#include "ops/reference/tape.hpp"

namespace warpkiln::detail::reference {

/// The rows of `source` [G, N, C] that `index` [G, ...] names, as [G, ..., C]. An index out of range gives zeros.
Array gather_rows(Tape& tape, const Array& source, const Array& index);
/// x [..., K, C] summed over K and divided by `divisor`.
Array sum_neighbours(Tape& tape, const Array& x, double divisor);

}  // namespace warpkiln::detail::reference
