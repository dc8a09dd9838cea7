#pragma once

#include "ops/reference/tape.hpp"

namespace warpkiln::detail::reference {

/// G stands for any leading axes. Consecutive groups share a bias where it has fewer.
struct Attention {
  Array q;     // [G, H, Q, D]
  Array k;     // [G, H, K, D]
  Array v;     // [G, H, K, D]
  Array bias;  // [G / n, H, Q, K]
  double scale;
  Array mask{};     // [G, K]. Where it is zero the logit is replaced by -1e9.
  Array lengths{};  // [G]. Keys from there on are dropped.
};

struct Attended {
  Array o;        // [G, H, Q, D]
  Array maximum;  // [G, H, Q] of the logits; -inf where there is no key.
  Array log_sum;  // [G, H, Q] of exp(logit - maximum); 0 where there is no key.
};

/// Only `o` has a gradient.
Attended attend(Tape& tape, Attention attention);
/// [G * H * Q, 2]: the log-sum-exp in base 2, and the log of the sum where a masked logit swallows that in f32.
Array split_log_sum_exp(const Attended& attended);

/// [..., T, H * D] to [G, H, T, D].
Array split_heads(Tape& tape, const Array& x, std::int64_t heads);
/// [G, H, T, D] to [G, T, H * D].
Array merge_heads(Tape& tape, const Array& x);

}  // namespace warpkiln::detail::reference
