// y = residual + scale * (x w^T + bias) as a problem for the GEMM core, for rows too wide to be held in registers.
// The samples share the rows of the scale. A second layer has no bias, and its output lies beside the first's.
// With KEEPS_UNSCALED, x w^T + bias is a second output.
#pragma once

#include "common/samples.cuh"
#include "device/gemm/problem.cuh"

inline constexpr bool kScaled = SCALE != SCALE_none;

// The manifests list the precisions in the order of the enumeration.
template <bool RAW>
struct Linear : warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION), false, TRANSPOSED, RAW> {
  static constexpr int kProducts = LAYERS;
  static constexpr int kOutputs = LAYERS + KEEPS_UNSCALED;
  static constexpr bool kSeparateOutputs = KEEPS_UNSCALED;
  static constexpr int kOperands = kScaled + RESIDUAL;
  static constexpr bool kPrefetchesColumns = BIASED;
  static constexpr bool kPrefetchesB = true;
};

struct LinearEpilogue {
  const BIAS_T* biases;
  const T* scale;
  const T* residual;
  warpkiln::Samples samples;

  struct Row {
    const T* scale;
    const T* residual;
  };
  using Column = float;

  WARPKILN_INLINE Row row(int /*batch*/, int m) const {
    return {scale + warpkiln::i64{samples.shared_row(m)} * N, residual + warpkiln::i64{m} * N};
  }
  WARPKILN_INLINE const T* operand(Row row, int index) const {
    return kScaled && index == 0 ? row.scale : row.residual;
  }
  WARPKILN_INLINE void prefetch_column(int n) const { warpkiln::prefetch_to_l1(biases + n); }
  WARPKILN_INLINE Column column(int n) const { return BIASED ? float(biases[n]) : 0.0F; }

  template <int COUNT>
  WARPKILN_INLINE void operator()(float (&values)[COUNT], Row, Column bias) const {
    if constexpr (BIASED) values[0] += bias;
    const float unscaled = values[0];
    if constexpr (kScaled) values[0] *= SCALE == SCALE_sigmoid ? warpkiln::sigmoid(values[LAYERS]) : values[LAYERS];
    if constexpr (RESIDUAL) values[0] += values[COUNT - 1];
    if constexpr (KEEPS_UNSCALED) values[1] = unscaled;
  }
};
