#pragma once

#include "ops/equivariant/flat_batch.hpp"

namespace warpkiln::detail {

/// Outputs that one launch makes together, and how it walks the batch.
struct PassChoice {
  polynomial::Polynomial polynomial;  // With those outputs, and the inputs that they need.
  std::optional<std::size_t> run_index;
  bool grouped = false;  // A team takes the rows of one value of the run index, which is sorted.
  bool sliced = false;   // The rows of a sum are shared among teams, whose results are added afterwards.
};

/// As few as it takes for each sum by a sorted index, and each sum over all rows, to need no atomics.
/// Outputs that no product reaches are in none.
std::vector<PassChoice> choose_passes(const FlatBatch& batch);

}  // namespace warpkiln::detail
