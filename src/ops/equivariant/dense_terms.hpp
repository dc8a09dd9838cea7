#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "ops/equivariant/dense_operands.hpp"

namespace warpkiln::detail::dense {

inline constexpr std::size_t kMostComponents = 7;  // Of an irrep, that a kernel keeps in registers at once.

struct TermPath {
  double coefficient;
  polynomial::Segment a;
  std::int64_t unwoven_offset;  // Of a, as `narrow_product` holds it.
  polynomial::Segment b;

  /// Its row in a kernel's table.
  std::string text(bool is_unwoven = false) const {
    return fmt::format("{},{},{},{},{}", coefficient, is_unwoven ? unwoven_offset : a.offset, is_unwoven ? 1 : a.stride,
                       b.offset, b.stride);
  }
};

/// What one segment of an output sums: for each matrix of the weight, by its row in a kernel's table, the paths to it.
using Terms = std::map<std::string, std::vector<TermPath>>;

/// Whether a kernel's tables of so many rows fit in constant memory.
inline bool tables_fit(std::size_t tiles, std::size_t terms, std::size_t paths) {
  return 24 * (tiles + paths) + 32 * terms <= kMostTableBytes;
}

/// The statics that describe the work of `row_weights_product`, for a b of one segment. There are none if that kernel
/// cannot do it.
std::optional<Params> row_weights_tables(const std::vector<polynomial::Segment>& segments,
                                         const std::vector<Terms>& terms);

}  // namespace warpkiln::detail::dense
