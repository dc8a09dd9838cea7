// `wgmma` with A in shared memory too. No register is then an operand but the sums, so it may run on across branches.
#pragma once

#include "device/ptx/wgmma.cuh"

namespace warpkiln {

// clang-format off
#define WARPKILN_SHARED_WGMMA_ASM(shape_and_types, count, use, operands)                                               \
  asm volatile("wgmma.mma_async.sync.aligned." shape_and_types " {" WARPKILN_NAMES_##count "}, " operands ";"          \
               : WARPKILN_SUMS_##count(use, 0)                                                                         \
               : "l"(a), "l"(b), "n"(int{A_TRANSPOSED}), "n"(int{B_TRANSPOSED}))
#define WARPKILN_SHARED_WGMMA(shape_and_types, count, a_and_b, tail)                                                   \
  if (accumulate) {                                                                                                    \
    WARPKILN_SHARED_WGMMA_ASM(shape_and_types, count, "+f", a_and_b ", 1, 1, 1" tail);                                 \
  } else {                                                                                                             \
    WARPKILN_SHARED_WGMMA_ASM(shape_and_types, count, "=f", a_and_b ", 0, 1, 1" tail);                                 \
  }
#define WARPKILN_SHARED_WGMMA_OF_ANY_TYPE(n, count, a_and_b, transposed)                                               \
  if constexpr (is_same<T, f16>) {                                                                                     \
    WARPKILN_SHARED_WGMMA("m64n" #n "k16.f32.f16.f16", count, a_and_b, ", " transposed)                                \
  } else if constexpr (is_same<T, bf16>) {                                                                             \
    WARPKILN_SHARED_WGMMA("m64n" #n "k16.f32.bf16.bf16", count, a_and_b, ", " transposed)                              \
  } else {                                                                                                             \
    WARPKILN_SHARED_WGMMA("m64n" #n "k8.f32.tf32.tf32", count, a_and_b, "")                                            \
  }
// clang-format on

/// Starts sums[64 x 2 COUNT] (+)= a b^T, given the descriptors of both. `accumulate` is as for `wgmma`.
template <class T, bool A_TRANSPOSED, bool B_TRANSPOSED, int COUNT>
WARPKILN_INLINE void wgmma_from_shared(float (&sums)[COUNT], u64 a, u64 b, bool accumulate = true) {
  static_assert(sizeof(T) == 2 || !(A_TRANSPOSED || B_TRANSPOSED), "TF32 wgmma takes no transposed operand");
  if constexpr (COUNT == 16) {
    WARPKILN_SHARED_WGMMA_OF_ANY_TYPE(32, 16, "%16, %17", "%18, %19")
  } else if constexpr (COUNT == 32) {
    WARPKILN_SHARED_WGMMA_OF_ANY_TYPE(64, 32, "%32, %33", "%34, %35")
  } else if constexpr (COUNT == 48) {
    WARPKILN_SHARED_WGMMA_OF_ANY_TYPE(96, 48, "%48, %49", "%50, %51")
  } else if constexpr (COUNT == 64) {
    WARPKILN_SHARED_WGMMA_OF_ANY_TYPE(128, 64, "%64, %65", "%66, %67")
  } else if constexpr (COUNT == 96) {
    WARPKILN_SHARED_WGMMA_OF_ANY_TYPE(192, 96, "%96, %97", "%98, %99")
  } else {
    static_assert(COUNT == 128, "a product is 32, 64, 96, 128, 192 or 256 columns wide");
    WARPKILN_SHARED_WGMMA_OF_ANY_TYPE(256, 128, "%128, %129", "%130, %131")
  }
}

}  // namespace warpkiln
