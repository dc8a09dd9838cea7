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

}  // namespace warpkiln::detail::dense
