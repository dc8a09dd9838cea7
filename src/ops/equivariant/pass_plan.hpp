#pragma once

#include "ops/equivariant/flat_batch.hpp"

namespace warpkiln::detail {

struct Summing {
  DType math;
  bool accumulates;  // The outputs are added to.
};

/// Launches the generated kernels of a batch, with what clears their outputs and adds up their partial sums.
void plan_passes(PlanBuilder& builder, const FlatBatch& batch, Summing summing);

}  // namespace warpkiln::detail
