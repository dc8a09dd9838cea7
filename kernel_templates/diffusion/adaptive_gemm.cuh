// y = sigmoid(c w_scale^T + bias) * LN(x) + c w_shift^T as a problem for the GEMM core, given the moments of x's rows.
#pragma once

#include "device/gemm/problem.cuh"

// The manifests list the precisions in the order of the enumeration.
struct AdaptiveGemm : warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION)> {
  static constexpr int kProducts = 2;
};

struct AdaptiveEpilogue {
  const float* biases;
  const T* x;
  const float2* moments;

  struct Row {
    const T* x;
    float2 moments;
  };
  struct Column {
    float bias;
    int n;
  };

  WARPKILN_INLINE Row row(int /*batch*/, int m) const { return {x + static_cast<long long>(m) * N, moments[m]}; }
  WARPKILN_INLINE Column column(int n) const { return {biases[n], n}; }

  WARPKILN_INLINE void operator()(float (&sums)[2], Row row, Column column) const {
    const float normed = (float(row.x[column.n]) - row.moments.x) * row.moments.y;
    sums[0] = fmaf(warpkiln::sigmoid(sums[0] + column.bias), normed, sums[1]);
  }
};
