// Scalar types, conversions and activation functions.
#pragma once

#include "device/half_types.cuh"

#define WARPKILN_INLINE __device__ __forceinline__

namespace warpkiln {

using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <bool FIRST, class A, class B>
struct Choose {
  using Type = B;
};
template <class A, class B>
struct Choose<true, A, B> {
  using Type = A;
};
template <bool FIRST, class A, class B>
using Either = typename Choose<FIRST, A, B>::Type;

template <class Integer>
__device__ constexpr Integer ceil_div(Integer value, int divisor) {
  return (value + divisor - 1) / divisor;
}

/// Takes the fastest axis, of `count`, off a flat index.
template <class Unsigned>
WARPKILN_INLINE u32 take_index(Unsigned& flat, u32 count) {
  const u32 index = flat % count;
  flat /= count;
  return index;
}

/// Two 16-bit floats in one register, `low` first in memory.
template <class T>
WARPKILN_INLINE u32 pack_pair(float low, float high) {
  u32 pair;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// Element `index` of the one or two that a register holds.
template <class T>
WARPKILN_INLINE float unpack(u32 word, int index) {
  if constexpr (sizeof(T) == 4) {
    return __uint_as_float(word);
  } else {
    T element;
    element.bits = word >> 16 * index;
    return element;
  }
}

/// To nearest. Left alone, the matrix cores would truncate.
WARPKILN_INLINE float round_to_tf32(float value) {
  u32 rounded;
#if __CUDA_ARCH__ >= 900 && !defined(WARPKILN_SM80_INSTRUCTIONS)
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
#endif
  return __uint_as_float(rounded & 0xFFFFE000U);
}

/// What TF32 drops of `value`, itself as TF32.
WARPKILN_INLINE float tf32_remainder(float value) { return round_to_tf32(value - round_to_tf32(value)); }

WARPKILN_INLINE float fast_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

WARPKILN_INLINE float fast_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

inline constexpr float kLog2E = 1.4426950408889634F;

/// sigmoid(value) and 1 - sigmoid(value), with no cancellation in the second when the first is near 1.
WARPKILN_INLINE float2 sigmoid_and_complement(float value) {
  const float odds_against = fast_exp2(-kLog2E * value);
  const float open = fast_reciprocal(1.0F + odds_against);
  return {open, value > 0 ? odds_against * open : 1.0F - open};
}

/// Good to a few fp32 ulps, in both tails too; the cheaper tanh form loses a nearly closed gate.
WARPKILN_INLINE float sigmoid(float value) { return fast_reciprocal(1.0F + fast_exp2(-kLog2E * value)); }

WARPKILN_INLINE float silu(float value) { return value * sigmoid(value); }

/// With one special function rather than two, but an error relative to `value`, not to the result. It is for hidden
/// channels that are rounded to bf16 and summed.
WARPKILN_INLINE float coarse_silu(float value) {
  const float half = 0.5F * value;
  float slope;
  asm("tanh.approx.f32 %0, %1;" : "=f"(slope) : "f"(half));
  return fmaf(half, slope, half);
}

/// What is masked out may have overflowed, and zero times infinity is NaN.
WARPKILN_INLINE float masked_by(float mask, float value) { return mask == 0 ? 0.0F : mask * value; }

WARPKILN_INLINE float infinity() { return __uint_as_float(0x7F800000U); }

/// Lets the next kernel be launched, if it starts early.
WARPKILN_INLINE void start_later_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Opens a kernel whose manifest says `starts_early`. Such a kernel has no `__restrict__` pointer to what an earlier
/// one writes, since loads through one may be moved above this.
WARPKILN_INLINE void follow_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  start_later_kernels();
}

WARPKILN_INLINE int lane_id() { return threadIdx.x % 32; }

/// Over aligned groups of `LANES` lanes. The whole warp must call it.
template <int LANES>
WARPKILN_INLINE float sum_over_lanes(float part) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) part += __shfl_xor_sync(~0U, part, distance);
  return part;
}

/// Through a shuffle, so that the compiler knows it to be the same across the warp.
WARPKILN_INLINE int warp_id() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

}  // namespace warpkiln
