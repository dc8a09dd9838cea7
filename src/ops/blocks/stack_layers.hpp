#pragma once

#include "ops/blocks/scaled_products.hpp"
#include "ops/layers/planner.hpp"

namespace warpkiln::detail {

/// What the plans of both stacks know of their layers, apart from where the packed weights lie.
class StackLayers {
 public:
  explicit StackLayers(PlanBuilder& builder);

  /// For one of the op's matrices, with its lengths and whatever is folded into it filled in. The matrices must be
  /// packed in the order of `matrices`.
  ScaledPacking packing(const std::string& matrix, const Address& packed, std::int64_t layer_stride) const;
  Strings matrices() const;
  /// Once, after the packing. It makes what the next three give.
  void launch_columns();

  /// From the first column of a matrix on: a factor and a bias for each, or the factor alone.
  Address affine(std::int64_t layer, const std::string& matrix) const { return affine_ + 2 * column_of(layer, matrix); }
  Address factors(std::int64_t layer, const std::string& matrix) const { return factors_ + column_of(layer, matrix); }
  Address logit_factor(std::int64_t layer) const { return logit_factors_ + layer; }

  /// The arguments of WARPKILN_MODULATION_PARAMETERS. Gates and norms are counted through all the layers.
  Arguments modulation(std::int64_t gate, std::int64_t norm) const;

  const std::int64_t count;
  const std::int64_t width;
  const std::int64_t hidden;
  const std::int64_t factor_count;
  const std::int64_t norms;  // In each layer.
  const Expr rows;
  const Expr samples;  // Of each item of the batch.
  const Address x;
  const Strided bias;

 private:
  std::int64_t column_of(std::int64_t layer, const std::string& matrix) const;

  PlanBuilder& builder_;
  std::int64_t layer_columns_;
  Address scales_;
  Address shifts_;
  Address gates_;
  Address lengths_;
  Address affine_;
  Address factors_;
  Address logit_factors_;
};

/// With the templates, variants and requirements that `StackLayers` needs, after `own`.
Planner stack_planner(Strings own, void (*build)(PlanBuilder& builder));

}  // namespace warpkiln::detail
