#pragma once

#include <array>

#include "ops/layers/attention.hpp"
#include "ops/layers/norms.hpp"

/// The attention of a triangle's node, for an op with the static `node`. The ending node differs only in the strides
/// with which the attention and its bias read the pairs.
namespace warpkiln::detail {

/// A matrix with a row for each pair, with its token axes as the node sees them.
RowView oriented_pairs(const PlanBuilder& builder, const Operand& rows);
Strided heads_of_pairs(const PlanBuilder& builder, const Operand& rows);
/// It has the op's mask, and lacks q, k, v and its bias in base 2.
Attention attention_over_pairs(const PlanBuilder& builder);
/// On what `PairStages::AttentionOpening` makes. `o` may be q.
void attend_over_pairs(PlanBuilder& builder, const Address& o, const std::array<Address, 3>& planes,
                       const Strided& bias, const Address& statistics = {});

}  // namespace warpkiln::detail
