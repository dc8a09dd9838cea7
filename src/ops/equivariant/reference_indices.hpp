#pragma once

#include "ops/equivariant/polynomial_plan.hpp"

namespace warpkiln::detail {

/// One index, as the reference reads it.
struct ReferenceIndex {
  static constexpr std::int64_t kNoRow = -1;

  ReferenceIndex(const polynomial::Index& index, std::int64_t places, std::int64_t row_count,
                 const ReferenceInputs& inputs);

  SizeValues rows;  // For each place; kNoRow where it is out of range.
  std::int64_t faults = 0;
  std::int64_t first_fault = 0;
};

}  // namespace warpkiln::detail
