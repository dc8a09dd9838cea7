// h = silu(a) * b * c as a problem for the GEMM core, where a, b and perhaps c are products of x. It writes the
// factors too, for a backward to use.
#pragma once

#include "device/gemm/problem.cuh"

// The manifests list the precisions in the order of the enumeration.
template <bool RAW>
struct HiddenFactors : warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION), false, false, RAW> {
  static constexpr int kProducts = FACTORS;
  static constexpr int kOutputs = FACTORS + 1;
  static constexpr bool kSeparateOutputs = true;
  static constexpr bool kPrefetchesB = true;
};

struct HiddenEpilogue : warpkiln::NoEpilogue {
  WARPKILN_INLINE void operator()(float (&values)[FACTORS + 1], Row, Column) const {
    values[FACTORS] = warpkiln::silu(values[0]) * values[1] * (FACTORS == 3 ? values[FACTORS - 1] : 1.0F);
  }
};
