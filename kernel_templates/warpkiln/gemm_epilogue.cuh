// Makes an epilogue of the GEMM core, as device/gemm/problem.cuh states it, from a user's function and its inputs.
#pragma once

#include "device/gemm/problem.cuh"
#include "device/piece.cuh"

namespace warpkiln::detail {

/// T is one of the toolkit's types if the user includes its headers, and the core knows only its own.
using GemmElement = Either<T_IS_F16, f16, bf16>;

/// An input derives from this and replaces what differs. Its `value` gets what `row` and `column` gave, and a pointer
/// to the element of its operand, if it is one.
struct EpilogueInput {
  struct Nothing {};
  using Value = float;
  static constexpr bool kIsOperand = false;

  WARPKILN_INLINE Nothing row(int /*m*/) const { return {}; }
  WARPKILN_INLINE Nothing column(int /*n*/) const { return {}; }
  WARPKILN_INLINE void prefetch_column(int /*n*/) const {}
};

template <class Number>
struct PerRow : EpilogueInput {
  const Number* values;

  WARPKILN_INLINE float row(int m) const { return static_cast<float>(values[m]); }
  static WARPKILN_INLINE float value(float of_row, Nothing, const float*) { return of_row; }
};

template <class Number>
struct PerColumn : EpilogueInput {
  const Number* values;

  WARPKILN_INLINE float column(int n) const { return static_cast<float>(values[n]); }
  WARPKILN_INLINE void prefetch_column(int n) const { prefetch_to_l1(values + n); }
  static WARPKILN_INLINE float value(Nothing, float of_column, const float*) { return of_column; }
};

struct PerElement : EpilogueInput {
  static constexpr bool kIsOperand = true;
  const GemmElement* values;

  WARPKILN_INLINE const GemmElement* row(int m) const { return values + i64{m} * N; }
  static WARPKILN_INLINE float value(const GemmElement*, Nothing, const float* element) { return *element; }
};

struct RowIndex : EpilogueInput {
  using Value = int;

  WARPKILN_INLINE int row(int m) const { return m; }
  static WARPKILN_INLINE int value(int m, Nothing, const float*) { return m; }
};

struct ColumnIndex : EpilogueInput {
  using Value = int;

  WARPKILN_INLINE int column(int n) const { return n; }
  static WARPKILN_INLINE int value(Nothing, int n, const float*) { return n; }
};

/// A list of inputs that ends in the function. Each link adds its input's value to the arguments.
template <class Function, class... Inputs>
struct BoundEpilogue : NoEpilogue {
  static constexpr int kOperands = 0;
  Function function;

  WARPKILN_INLINE explicit BoundEpilogue(Function last) : function(last) {}

  WARPKILN_INLINE void prefetch_column(int /*n*/) const {}
  WARPKILN_INLINE const GemmElement* operand(Row, int /*index*/) const { return nullptr; }
  template <class... Values>
  WARPKILN_INLINE float call(Row, Column, const float* /*elements*/, Values... values) const {
    return static_cast<float>(function(values...));
  }
  WARPKILN_INLINE void operator()(float (&sums)[1], Row, Column) const { sums[0] = call({}, {}, nullptr, sums[0]); }
};

template <class Function, class First, class... Others>
struct BoundEpilogue<Function, First, Others...> {
  using Rest = BoundEpilogue<Function, Others...>;
  static constexpr int kOperands = First::kIsOperand + Rest::kOperands;
  First first;
  Rest rest;

  struct Row {
    decltype(First().row(0)) first;
    typename Rest::Row rest;
  };
  struct Column {
    decltype(First().column(0)) first;
    typename Rest::Column rest;
  };

  WARPKILN_INLINE BoundEpilogue(Function function, First input, Others... others)
      : first(input), rest(function, others...) {}

  WARPKILN_INLINE Row row(int batch, int m) const { return {first.row(m), rest.row(batch, m)}; }
  WARPKILN_INLINE Column column(int n) const { return {first.column(n), rest.column(n)}; }
  WARPKILN_INLINE void prefetch_column(int n) const {
    first.prefetch_column(n);
    rest.prefetch_column(n);
  }
  WARPKILN_INLINE const GemmElement* operand(Row row, int index) const {
    if constexpr (First::kIsOperand) {
      if (index == 0) return row.first;
    }
    return rest.operand(row.rest, index - First::kIsOperand);
  }

  template <class... Values>
  WARPKILN_INLINE float call(Row row, Column column, const float* elements, Values... values) const {
    return rest.call(row.rest, column.rest, elements + First::kIsOperand, values...,
                     First::value(row.first, column.first, elements));
  }
  WARPKILN_INLINE void operator()(float (&sums)[1 + kOperands], Row row, Column column) const {
    sums[0] = call(row, column, sums + 1, sums[0]);
  }
};

}  // namespace warpkiln::detail
