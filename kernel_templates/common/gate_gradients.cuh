// The backward of a gate and the linear layer after it, as a problem for the GEMM core. The gate is
// h = sigmoid(a) * b, or silu(a) * b * c with or without c. The product makes the gradient of h, and the epilogue turns
// that into those of the factors; with KEEPS_GATED, also into h itself.
#pragma once

#include "device/gemm/problem.cuh"

// The manifests list the precisions in the order of the enumeration.
template <bool RAW>
struct GateGradients : warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION), false, TRANSPOSED, RAW> {
  static constexpr int kOperands = FACTORS;
  static constexpr int kOutputs = FACTORS + KEEPS_GATED;
  static constexpr bool kSeparateOutputs = true;
  static constexpr bool kPrefetchesB = true;
};

struct GateEpilogue {
  const T* factors[3];
  warpkiln::i64 stride;

  using Row = warpkiln::i64;
  struct Column {};

  WARPKILN_INLINE Row row(int /*batch*/, int m) const { return m * stride; }
  WARPKILN_INLINE const T* operand(Row row, int index) const { return factors[index] + row; }
  WARPKILN_INLINE Column column(int /*n*/) const { return {}; }

  WARPKILN_INLINE void operator()(float (&values)[FACTORS + 1], Row, Column) const {
    const float grad = values[0];
    const float a = values[1];
    const float b = values[2];
    const float c = FACTORS == 3 ? values[FACTORS] : 1.0F;
    const auto [open, shut] = warpkiln::sigmoid_and_complement(a);
    const float gate = SILU ? a * open : open;
    values[0] = grad * open * (SILU ? fmaf(a, shut, 1) : shut) * (b * c);
    values[1] = grad * gate * c;
    if constexpr (FACTORS == 3) values[2] = grad * gate * b;
    if constexpr (KEEPS_GATED) values[FACTORS] = gate * (b * c);
  }
};
