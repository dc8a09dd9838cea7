// Runs the main loop that gemm.json chose for a user's GEMM.
#pragma once

#include "device/gemm/hopper_streamed.cuh"
#include "device/gemm/portable.cuh"
#include "warpkiln/gemm_epilogue.cuh"

namespace warpkiln {

/// The host passes a pointer, and the kernel gets it in the form that its back end needs.
#if USES_WGMMA
using GemmMatrix = TensorMap;
#else
struct GemmMatrix {
  detail::GemmElement* data;
};
#endif

namespace detail {

template <class Epilogue>
struct UsersGemm : Gemm<GemmElement, Precision::native> {
  static constexpr int kOperands = Epilogue::kOperands;
  static constexpr bool kPrefetchesColumns = true;
};

template <class Epilogue>
WARPKILN_INLINE void run_gemm_loop(const GemmMatrix& y, const GemmMatrix& x, const GemmMatrix& w, int rows,
                                   const Epilogue& epilogue) {
#if USES_WGMMA
  using Loop = StreamedGemm<UsersGemm<Epilogue>, BLOCK_N, WARPGROUPS, STAGES, CLUSTER, TURNS>;
  constexpr int kSharedBytes = Loop::kSharedBytes;
  Loop::run({rows, N, K}, {{&x}, {&w}, {&y}}, NoPrologue(), epilogue);
#else
  using Loop = PortableGemm<UsersGemm<Epilogue>, BLOCK_M, BLOCK_N, 32, BLOCK_N / 2, STAGES>;
  constexpr int kSharedBytes = Loop::shared_bytes(K);
  Loop::run({rows, N, K}, {{{x.data, K}}, {{w.data, K}}, {{y.data, N}}}, NoPrologue(), epilogue);
#endif
  static_assert(Loop::kThreads == THREADS && kSharedBytes == SHARED_BYTES, "the manifest disagrees with the core");
}

}  // namespace detail
}  // namespace warpkiln
