// y[m, n] = epilogue(sum_k x[m, k] w[n, k], inputs...) for a template whose manifest has the field `gemm`.
//
// This is the only device header that a user's source can include, and docs/gemm.md is its manual. The constants that
// it reads come from gemm.json. What is in `warpkiln::detail`, or in the headers below, may change in any release.
#pragma once

// As in the built-in kernels, so that an H100 can test the code of other GPUs.
#if !USES_WGMMA
#define WARPKILN_SM80_INSTRUCTIONS
#endif

#include "warpkiln/gemm_epilogue.cuh"
#include "warpkiln/gemm_loop.cuh"

/// Opens the kernel `name`. Its parameters are `y`, `x`, `w` and `rows`, and then the manifest's own arguments.
#define WARPKILN_GEMM_KERNEL(name, ...)                                                                    \
  __global__ void __launch_bounds__(THREADS, LEAST_BLOCKS)                                                 \
      name(const __grid_constant__ warpkiln::GemmMatrix y, const __grid_constant__ warpkiln::GemmMatrix x, \
           const __grid_constant__ warpkiln::GemmMatrix w, int rows __VA_OPT__(, ) __VA_ARGS__)

namespace warpkiln {

/// Gives the epilogue `values[m]`, as a float.
template <class Number>
WARPKILN_INLINE detail::PerRow<Number> per_row(const Number* values) {
  return {{}, values};
}

/// Gives it `values[n]`, as a float.
template <class Number>
WARPKILN_INLINE detail::PerColumn<Number> per_column(const Number* values) {
  return {{}, values};
}

/// Gives it `values[m * N + n]`, as a float. The matrix must be aligned to 16 bytes.
template <class Number>
WARPKILN_INLINE detail::PerElement per_element(const Number* values) {
  static_assert(is_same<Number, T>, "per_element takes a matrix of T, the dtype of the product");
  return {{}, reinterpret_cast<const detail::GemmElement*>(values)};
}

/// Give it `m` and `n` themselves, as ints.
WARPKILN_INLINE detail::RowIndex row_index() { return {}; }
WARPKILN_INLINE detail::ColumnIndex column_index() { return {}; }

template <class Input>
concept GemmInput = __is_base_of(detail::EpilogueInput, Input);

/// Takes an element's sum and a value from each input, and returns what to store.
template <class Function, class... Inputs>
concept GemmEpilogue = requires(const Function& epilogue, float sum, typename Inputs::Value... values) {
  static_cast<float>(epilogue(sum, values...));
};

/// Every thread of the kernel calls it once, as its last statement.
template <class Function, class... Inputs>
WARPKILN_INLINE void gemm(const GemmMatrix& y, const GemmMatrix& x, const GemmMatrix& w, int rows, Function epilogue,
                          Inputs... inputs) {
  if constexpr (!(GemmInput<Inputs> && ...)) {
    static_assert((GemmInput<Inputs> && ...),
                  "each input of warpkiln::gemm must come from per_row, per_column, per_element, row_index or "
                  "column_index; let the epilogue capture anything else");
  } else if constexpr (!GemmEpilogue<Function, Inputs...>) {
    static_assert(GemmEpilogue<Function, Inputs...>,
                  "the epilogue of warpkiln::gemm must be callable as const with the sum and then one value for each "
                  "input, and must return a float");
  } else {
    using Epilogue = detail::BoundEpilogue<Function, Inputs...>;
    detail::run_gemm_loop(y, x, w, rows, Epilogue(epilogue, inputs...));
  }
}

}  // namespace warpkiln
