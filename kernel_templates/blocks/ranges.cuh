// How the transformer stacks keep every operand within the range of f16, whatever the weights and the residual stream.
//
// Each product reads normed rows, so the Cauchy-Schwarz inequality bounds its result before it is made. Every operand
// is stored as a fraction of its bound, and the next epilogue multiplies the bound back in. The bounds lie about 2^20
// above typical values at worst, and f16 has 2^29 between its largest value and the end of its full precision.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

/// A row of weights or of normed activations is stored so that the bound on its length becomes this.
inline constexpr float kStoredLength = 0x1p12F;
/// Any other operand is stored so that the bound on each element becomes this.
inline constexpr float kStoredElement = 0x1p15F;
inline constexpr float kLargestF16 = 65504;
inline constexpr float kLeastBound = 0x1p-40F;

/// The bound of a row of weights is a power of two, so that weights of 16 bits stay exact.
WARPKILN_INLINE float weight_bound(float length) {
  return __uint_as_float((__float_as_uint(fmaxf(length, kLeastBound)) + 0x7FFFFF) & 0xFF800000);
}

/// Turns the product of a stored row of weights with a stored row of bound 1 into its true value.
WARPKILN_INLINE float product_factor(float weight_length) {
  return weight_bound(weight_length) / (kStoredLength * kStoredLength);
}

/// A bound needs no exact root, whose call would cost registers.
WARPKILN_INLINE float fast_sqrt(float value) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

/// On the length of scale * LN(x) + shift, where no scale exceeds 1.
template <int WIDTH>
WARPKILN_INLINE float normed_bound(float shift_length) {
  return sqrtf(WIDTH) + shift_length;
}

/// silu(a) b c as it is stored, from the stored a and the product of the others. `gate_factor` makes a true.
template <int FACTORS>
WARPKILN_INLINE float stored_hidden(float first, float others, float gate_factor) {
  constexpr float kProduct = 1 / (kStoredLength * kStoredLength);
  constexpr float kFactor = kStoredElement * kProduct * kProduct * (FACTORS == 3 ? kProduct : 1);
  return sigmoid(first * gate_factor) * (first * kFactor) * others;
}

template <int EXPONENT>
WARPKILN_INLINE float power(float base) {
  return EXPONENT == 0 ? 1.0F : EXPONENT == 1 ? base : EXPONENT == 2 ? base * base : base * base * base;
}

/// The largest `value` of a block of `THREADS`, none of which is negative. All of them must call it.
template <int THREADS>
WARPKILN_INLINE float block_maximum(float value) {
  __shared__ float of_warps[THREADS / 32];
  __syncthreads();
  of_warps[threadIdx.x / 32] = __uint_as_float(__reduce_max_sync(~0U, __float_as_uint(value)));
  __syncthreads();
  for (const float each : of_warps) value = fmaxf(value, each);
  return value;
}

}  // namespace warpkiln
