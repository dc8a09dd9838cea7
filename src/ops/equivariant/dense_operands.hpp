#pragma once

#include "ops/equivariant/polynomial_plan.hpp"

/// What the plans of dense products and of their weights' gradients both ask of a polynomial.
namespace warpkiln::detail::dense {

inline constexpr std::int64_t kNarrowest = 16;          // Below this, most of a tile would be padding.
inline constexpr std::int64_t kSide = 64;               // Of a block's tile.
inline constexpr std::int64_t kFewCopies = 4;           // With more, it pays to look for the zeros of a one-hot factor.
inline constexpr std::size_t kMostTableBytes = 48'000;  // The tables are kept in constant memory.

inline bool is_batched(const polynomial::Operand& operand) {
  return operand.batch.front().kind == polynomial::Access::Kind::batched;
}

/// The kernels convert nothing, and count columns in 32 bits.
inline bool fits(const PolynomialCall& call, const polynomial::Operand& operand) {
  constexpr std::int64_t kWidest = 1 << 29;
  return operand.dtype == call.math && operand.width() < kWidest;
}

/// Whether `b` could be a model's vector of elements, which may be one-hot or an embedding.
inline bool is_wide_vector(const polynomial::Operand* b) {
  return b != nullptr && b->segments().size() == 1 && b->width() >= kNarrowest;
}

/// The first and the last column that is not zero, for each row of `b`.
inline Address find_spans(PlanBuilder& builder, const PolynomialCall& call, const polynomial::Operand& b) {
  const Expr rows = call.batch_size(builder, 0);
  Address spans = builder.buffer(i32, rows * 2);
  builder.launch("nonzero_spans", {{"T", call.math}},
                 {{"spans", spans},
                  {"values", builder.address(b.name)},
                  {"stride", builder.tensor(b.name).strides[0]},
                  {"rows", rows},
                  {"width", b.width()}});
  return spans;
}

}  // namespace warpkiln::detail::dense
