// y = sigmoid(c w_scale^T + bias) * LN(x) + c w_shift^T as a problem for the GEMM core, given the moments of x's rows.
#pragma once

#include "device/gemm/problem.cuh"
#include "device/piece.cuh"

// The manifests list the precisions in the order of the enumeration.
template <bool RAW>
struct AdaptiveGemm : warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION), false, false, RAW> {
  static constexpr int kProducts = 2;
  static constexpr int kOperands = 1;
  static constexpr bool kPrefetchesColumns = BIASED;
};

struct AdaptiveEpilogue {
  const BIAS_T* biases;
  const T* x;
  const float2* moments;

  struct Row {
    const T* x;
    float2 moments;
  };
  using Column = float;

  WARPKILN_INLINE Row row(int /*batch*/, int m) const { return {x + static_cast<long long>(m) * N, moments[m]}; }
  WARPKILN_INLINE const T* operand(Row row, int /*index*/) const { return row.x; }
  WARPKILN_INLINE void prefetch_column(int n) const { warpkiln::prefetch_to_l1(biases + n); }
  WARPKILN_INLINE Column column(int n) const { return BIASED ? float(biases[n]) : 0.0F; }

  WARPKILN_INLINE void operator()(float (&values)[3], Row row, Column bias) const {
    const float normed = (values[2] - row.moments.x) * row.moments.y;
    values[0] = fmaf(warpkiln::sigmoid(values[0] + bias), normed, values[1]);
  }
};
