#pragma once

#include "ops/reference/tape.hpp"

namespace warpkiln::detail::reference {

/// softmax(logits) values, from [B, H, Q, K] and [B, H, T, K, D] to [B, H, T, Q, D].
Array bias_average(Tape& tape, const Array& logits, const Array& values);

}  // namespace warpkiln::detail::reference
