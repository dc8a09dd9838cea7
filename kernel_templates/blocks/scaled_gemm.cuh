// A product of stored operands, as a problem for the GEMM core. See ranges.cuh for how they are stored.
//
//   affine   y = bound^POWER factor (x w^T) + bias
//   sigmoid  y = sigmoid(bound factor (x w^T) + mean sum + bias), for an x that had its mean taken off
//   gated    y = silu(a) b c as it is stored, from two or three products
#pragma once

#include "blocks/ranges.cuh"
#include "device/gemm/problem.cuh"
#include "device/piece.cuh"

// The manifests list the precisions in the order of the enumeration.
struct ScaledProducts : warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION)> {
  using Output = OUT_T;
  static constexpr int kProducts = PRODUCTS;
  static constexpr bool kPrefetchesColumns = true;
  static constexpr bool kRowsFirst = ROWS_FIRST;
  static constexpr bool kEarlyB = true;  // Other launches always come between the packing and this one.
};

struct ScaledEpilogue {
  const float2* affine;  // The factor and the bias of each column.
  const float* sums;     // Of each row of the weights.
  const float* bounds;
  const float* means;

  struct Row {
    float factor;
    float mean;
  };
  struct Column {
    float2 affine;
    float sum;
  };

  WARPKILN_INLINE Row row(int /*batch*/, int m) const {
    return {POWER > 0 ? warpkiln::power<POWER>(bounds[m]) : 1.0F, MEANS ? means[m] : 0.0F};
  }
  WARPKILN_INLINE void prefetch_column(int n) const {
    warpkiln::prefetch_to_l1(affine + n);
    warpkiln::prefetch_to_l1(affine + min(n + 16, N - 1));
    if constexpr (MEANS) warpkiln::prefetch_to_l1(sums + n);
  }
  WARPKILN_INLINE Column column(int n) const { return {affine[n], MEANS ? sums[n] : 0.0F}; }

  WARPKILN_INLINE void operator()(float (&values)[PRODUCTS], Row row, Column column) const {
    const float factor = POWER > 0 ? row.factor * column.affine.x : column.affine.x;
    if constexpr (FORM == FORM_gated) {
      const float others = values[PRODUCTS - 1] * (PRODUCTS == 3 ? values[PRODUCTS / 2] : 1.0F);
      values[0] = warpkiln::stored_hidden<PRODUCTS>(values[0], others, factor);
    } else {
      values[0] = fmaf(values[0], factor, MEANS ? fmaf(row.mean, column.sum, column.affine.y) : column.affine.y);
      if constexpr (FORM == FORM_sigmoid) values[0] = warpkiln::sigmoid(values[0]);
    }
  }
};
