// out[i] = a[i] b[i]^T as a problem for the GEMM core, with no prologue or epilogue.
#pragma once

#include "device/gemm/problem.cuh"

// The manifests list the precisions in the order of the enumeration.
template <bool RAW>
struct Matmul : warpkiln::Gemm<T, static_cast<warpkiln::Precision>(PRECISION), TRANSPOSED_A, TRANSPOSED_B, RAW> {
  using Output = OUT_T;
  static constexpr bool kAlignedOutput = ALIGNED_OUTPUT;
  static constexpr bool kSplitDepth = SPLIT_DEPTH;
};
