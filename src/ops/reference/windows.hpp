#pragma once

#include "ops/reference/tape.hpp"

namespace warpkiln::detail::reference {

/// Each run of `block` tokens sees the `window` keys centred on it, but for those that are masked or past an end.
struct WindowedAttention {
  Array q;            // [B, N, H, Q, D]
  Array k;            // [B, N, H, L, D]
  Array v;            // [B, N, H, L, D]
  Array bias;         // [B, H, Q, window], or null.
  Array mask;         // [B, L], or null.
  Indices positions;  // Of the Q queries among the L tokens.
  std::int64_t block;
  std::int64_t window;
  double scale;
  bool shifts_inward = false;  // Windows stay within the first n keys, where n is how many the mask keeps.
};

/// Both are zero for a query that sees no key.
struct AttendedWindows {
  Array o;           // [B, N, H, Q, D]
  Array statistics;  // [B, N, H, Q, 2]: the largest logit and the log of the sum, in base 2.
};

/// Only `o` has a gradient.
AttendedWindows attend_windows(Tape& tape, WindowedAttention attention);

}  // namespace warpkiln::detail::reference
