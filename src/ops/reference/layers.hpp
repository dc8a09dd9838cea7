#pragma once

#include <vector>

#include "ops/reference/tape.hpp"

/// What references are composed of. Each works along the last axis, and skips a weight, bias or factor that is null.
namespace warpkiln::detail::reference {

struct Norm {
  double eps;
  bool centred = true;  // Else an RMS norm.
};
struct Moments {
  double mean;  // Zero unless centred.
  double rstd;
};

Moments moments_of(const double* row, std::int64_t columns, Norm norm);
Array normalise(Tape& tape, const Array& x, Norm norm, const Array& weight, const Array& bias = {});
/// input matrix^T + bias.
Array linear(Tape& tape, const Array& input, const Array& matrix, const Array& bias = {});
/// first [..., I, K] second [..., J, K]^T.
Array batched_product(Tape& tape, const Array& first, const Array& second);

/// sigmoid(gate) * value.
Array sigmoid_gate(Tape& tape, const Array& gate, const Array& value);
/// silu(gate) * value.
Array silu_gate(Tape& tape, const Array& gate, const Array& value);
Array add(Tape& tape, const Array& left, const Array& right);
/// `factor` gets no gradient, and may have a last axis of 1.
Array scale(Tape& tape, const Array& x, const Array& factor);
/// A copy that is not rounded, and has no gradient.
Array times(const Array& x, double factor);
/// x - penalty * (1 - mask), but at least `lowest`, which the gradient ignores. `mask` is as `factor` above.
Array penalise(Tape& tape, const Array& x, const Array& mask, double penalty, double lowest);
/// Along the first axis.
Array concatenate(Tape& tape, const std::vector<Array>& parts);

}  // namespace warpkiln::detail::reference
