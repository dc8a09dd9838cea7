// y = mask * sigmoid(x1 w1^T + b1) * (x2 w2^T + b2) as a problem for the GEMM core: two products, and an epilogue.
// With SILU the gate is z sigmoid(z), and with THIRD x1 w3^T is one more factor. The backward pass makes the same
// products, and writes the gradients of the pre-activations side by side.
#pragma once

#include "device/gemm/problem.cuh"

inline constexpr bool kBackward = PASS != PASS_forward;

// The manifests list the precisions in the order of the enumeration.
template <bool RAW>
struct GatedProducts : warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION), false, false, RAW> {
  static constexpr int kProducts = PRODUCTS;
  static constexpr int kInputs = TWO_INPUTS ? 2 : 1;
  static constexpr int kOutputs = OUTPUTS;
  static constexpr bool kRowSums = PASS == PASS_backward_with_mask;
  static constexpr bool kTransposedOutput = TRANSPOSED;
  static constexpr bool kAlignedOutput = ALIGNED_OUTPUT;
};

struct GateEpilogue {
  const BIAS_T* b1;
  const BIAS_T* b2;
  const MASK_T* mask;
  long long mask_stride;
  // For the backward pass.
  const T* grad_y;
  long long grad_row_stride;
  long long grad_column_stride;
  float* mask_terms;  // [N / 16, M]; its columns sum to the mask's gradient.
  long long rows;

  struct Row {
    MASK_T keep;
    int m;
  };
  struct Column {
    float gate_bias;
    float value_bias;
    int n;
  };

  WARPKILN_INLINE Row row(int /*batch*/, int m) const { return {MASKED ? mask[m * mask_stride] : MASK_T(), m}; }

  WARPKILN_INLINE Column column(int n) const { return {BIAS1 ? float(b1[n]) : 0.0F, BIAS2 ? float(b2[n]) : 0.0F, n}; }

  /// Returns the element's term of the mask's gradient.
  WARPKILN_INLINE float operator()(float (&sums)[PRODUCTS], Row row, Column column) const {
    const float logit = BIAS1 ? sums[0] + column.gate_bias : sums[0];
    const float second = BIAS2 ? sums[1] + column.value_bias : sums[1];
    const float value = THIRD ? second * sums[PRODUCTS - 1] : second;
    if constexpr (!kBackward) {
      sums[0] = (SILU ? warpkiln::silu(logit) : warpkiln::sigmoid(logit)) * (MASKED ? value * float(row.keep) : value);
      return 0;
    } else {
      const auto [open, shut] = warpkiln::sigmoid_and_complement(logit);
      const float through_gate = open * float(grad_y[row.m * grad_row_stride + column.n * grad_column_stride]);
      const float kept = MASKED ? warpkiln::masked_by(float(row.keep), through_gate) : through_gate;
      sums[0] = kept * value * (SILU ? fmaf(logit, shut, 1) : shut);
      const float of_value = SILU ? kept * logit : kept;
      sums[1] = THIRD ? of_value * sums[PRODUCTS - 1] : of_value;
      if constexpr (THIRD) sums[PRODUCTS - 1] = of_value * second;
      return through_gate * (SILU ? value * logit : value);
    }
  }

  WARPKILN_INLINE void take_row_sum(Row row, int first_column, float total) const {
    mask_terms[first_column / 16 * rows + row.m] = total;
  }
};
