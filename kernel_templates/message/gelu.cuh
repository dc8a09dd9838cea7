#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

struct Gelu {
  float value;
  float slope;
};

/// The exact GELU. The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, good to 7.5e-8: half
/// the work of `erff`, and its exponential serves the slope too.
WARPKILN_INLINE Gelu gelu(float x) {
  constexpr float kPeak = 0.3989422804F;
  const float bell = fast_exp2(-0.5F * kLog2E * x * x);
  const float t = fast_reciprocal(fmaf(0.2316419F, fabsf(x), 1.0F));
  float series = fmaf(kPeak * 1.330274429F, t, kPeak * -1.821255978F);
  series = fmaf(series, t, kPeak * 1.781477937F);
  series = fmaf(series, t, kPeak * -0.356563782F);
  series = fmaf(series, t, kPeak * 0.319381530F);
  const float tail = series * t * bell;
  return {fmaf(-fabsf(x), tail, fmaxf(x, 0.0F)), fmaf(kPeak * x, bell, x > 0 ? 1.0F - tail : tail)};
}

}  // namespace warpkiln
