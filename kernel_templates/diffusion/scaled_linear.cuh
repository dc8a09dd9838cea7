// y = residual + scale * (x w^T) as a problem for the GEMM core, where the samples share the rows of the scale.
// With SIGMOID the scale is a gate's logits.
#pragma once

#include "device/gemm/problem.cuh"
#include "diffusion/samples.cuh"

// The manifests list the precisions in the order of the enumeration.
using ScaledLinear = warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION)>;

struct ScaleEpilogue {
  const T* scale;
  const T* residual;
  warpkiln::Samples samples;

  struct Row {
    const T* scale;
    const T* residual;
  };
  using Column = int;

  WARPKILN_INLINE Row row(int /*batch*/, int m) const {
    const Row own{scale + warpkiln::i64{samples.shared_row(m)} * N, residual + warpkiln::i64{m} * N};
    if constexpr (RESIDUAL) warpkiln::prefetch_row<N>(own.residual);
    return own;
  }
  WARPKILN_INLINE Column column(int n) const { return n; }

  WARPKILN_INLINE void operator()(float (&sums)[1], Row row, Column n) const {
    sums[0] *= SIGMOID ? warpkiln::sigmoid(row.scale[n]) : float(row.scale[n]);
    if constexpr (RESIDUAL) sums[0] += row.residual[n];
  }
};
