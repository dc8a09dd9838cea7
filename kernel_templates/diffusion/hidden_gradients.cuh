// The backward of h = silu(a) * b * c as a problem for the GEMM core, where a, b and perhaps c are products of x. From
// the gradient of h it writes theirs side by side, and then h itself, which the gradients of the later layer need.
#pragma once

#include "device/gemm/problem.cuh"

// The manifests list the precisions in the order of the enumeration.
template <bool RAW>
struct HiddenGradients : warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION), false, false, RAW> {
  static constexpr int kProducts = FACTORS;
  static constexpr int kOperands = 1;
  static constexpr int kOutputs = FACTORS + 1;
  static constexpr bool kPrefetchesB = true;
};

struct HiddenEpilogue {
  const T* grad_h;

  using Row = const T*;
  struct Column {};

  WARPKILN_INLINE Row row(int /*batch*/, int m) const { return grad_h + warpkiln::i64{m} * N; }
  WARPKILN_INLINE const T* operand(Row row, int /*index*/) const { return row; }
  WARPKILN_INLINE Column column(int /*n*/) const { return {}; }

  WARPKILN_INLINE void operator()(float (&values)[FACTORS + 1], Row, Column) const {
    const float a = values[0];
    const float b = values[1];
    const float c = FACTORS == 3 ? values[2] : 1.0F;
    const auto [open, shut] = warpkiln::sigmoid_and_complement(a);
    const float through_gate = open * values[FACTORS];
    values[0] = through_gate * (b * c) * fmaf(a, shut, 1);
    values[1] = through_gate * a * c;
    if constexpr (FACTORS == 3) values[2] = through_gate * a * b;
    values[FACTORS] = open * a * (b * c);
  }
};
