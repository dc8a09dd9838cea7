#pragma once

#include "ops/equivariant/flat_batch.hpp"

namespace warpkiln::detail {

/// Lanes that loop along the rows of a matrix would each read a sector of their own, as they do for the gradient
/// through a weight. So this makes the products of `batch` read transposed copies of such shared segments instead, and
/// returns a batch of one row that makes those copies. It has no products if none is needed.
FlatBatch turn_shared_inputs(PlanBuilder& builder, FlatBatch& batch);

}  // namespace warpkiln::detail
