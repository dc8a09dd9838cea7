#pragma once

#include <map>

#include "ops/equivariant/polynomial_plan.hpp"

namespace warpkiln::detail {

/// A call as the generated kernels take it: one batch axis, and indices that have an entry for each of its rows.
/// Its sizes and addresses are expressions of the op's names.
struct FlatBatch {
  static constexpr std::size_t kMostIndices = 6;

  struct Rows {
    std::string address;
    std::string stride;
    std::string count;
  };
  struct Entries {
    std::string address;
    std::string bound;
    std::string order = "0";
    bool may_run_long = false;  // Few values are likely to have many rows each.
  };

  /// Launches what it takes to make those indices.
  FlatBatch(PlanBuilder& builder, const PolynomialCall& call);

  /// For each value of a sorted or permuted index, and one more, the place where its rows begin.
  std::string find_starts(PlanBuilder& builder, std::size_t index) const;

  polynomial::Polynomial polynomial;
  DType index_dtype;
  std::string rows;
  std::vector<Entries> indices;
  std::map<std::string, Rows> operands;
};

/// With several batch axes, an operand's rows must be evenly spaced.
std::vector<Requirement> flat_batch_requirements(const PolynomialCall& call);

}  // namespace warpkiln::detail
