// y = x w^T + bias + residual as a problem for the GEMM core, for rows too wide to be held in registers.
#pragma once

#include "device/gemm/problem.cuh"

// The manifests list the precisions in the order of the enumeration.
using Linear = warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION)>;

struct LinearEpilogue {
  const float* biases;
  const T* residual;

  using Row = const T*;
  struct Column {
    float bias;
    int n;
  };

  WARPKILN_INLINE Row row(int /*batch*/, int m) const { return residual + static_cast<long long>(m) * N; }
  WARPKILN_INLINE Column column(int n) const { return {BIASED ? biases[n] : 0.0F, n}; }

  WARPKILN_INLINE void operator()(float (&sums)[1], Row row, Column column) const {
    if constexpr (BIASED) sums[0] += column.bias;
    if constexpr (RESIDUAL) sums[0] += row[column.n];
  }
};
