#pragma once

#include "polynomial/polynomial.hpp"

namespace warpkiln::detail {

/// The outline of a polynomial whose paths are drawn at random.
struct PolynomialSketch {
  /// As in a descriptor, between spaces: `out[u] += x[u] y[] w[u]`. Formulas are parted by `;`.
  std::string formulas;
  /// Of u, v and w. Each operand gets a block of segments for each set, and each formula paths on each.
  std::vector<std::array<std::int64_t, polynomial::kModes>> extents;
  /// For operands that are not batched, between spaces: `w:shared x:senders`, or with two axes `w:shared,batched`.
  std::string batches{};
  std::vector<polynomial::Index> indices{};
  std::string interleaved{};  // Operands, between spaces.
  std::string dtypes{};       // `w:f32 out:f16`.
  int derivatives = 0;
  std::size_t paths = 6;  // For each formula and set of extents.
};

polynomial::Polynomial random_polynomial(const PolynomialSketch& sketch, std::uint64_t seed);

}  // namespace warpkiln::detail
