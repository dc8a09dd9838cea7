#pragma once

#include <string>

#include "ops/layers/views.hpp"

/// Products whose operands are stored as fractions of their bounds; kernel_templates/blocks/ranges.cuh says how.
namespace warpkiln::detail {

/// 2 for `tf32x3` on the GEMM core, which takes high and low parts; else 1.
std::int64_t weight_planes(const PlanBuilder& builder);

/// Packs one of the op's tensors of weights, `[layers, rows, columns]` or `[layers, parts, rows, columns]`.
struct ScaledPacking {
  std::string tensor;
  Address packed;
  std::int64_t layer_stride;
  Address lengths;  // Of the rows.
  std::int64_t lengths_stride;
  std::int64_t plane_stride = 0;
  Address sums{};           // Of the rows, laid out as their lengths.
  Address gains{};          // Multiply the columns of each part.
  Address input_lengths{};  // Of the rows of weights that make the inputs, whose bounds multiply the columns.
  std::int64_t input_factors = 0;
  bool rows_in_lane_order = false;
  bool depth_in_lane_order = false;

  /// Makes it the image of tiles in shared memory, for products that are chained in registers.
  struct Tiling {
    std::int64_t block_columns = 0;
    std::int64_t block_stride = 0;
    std::int64_t group_stride = 0;  // Between runs of 32 rows.
  } tiling{};

  void launch(PlanBuilder& builder) const;
};

/// Memory that a launch asks L2 for, on behalf of a later one.
struct ReadAhead {
  Address first{};
  Expr bytes = 0;
};

/// One launch of `scaled_gemm`. The weights of a gated product's factors follow each other.
struct ScaledProduct {
  Address y;
  Address x;
  Address weights;
  Expr rows;
  std::int64_t columns;
  std::int64_t depth;
  Address affine;
  Address bounds{};
  std::int64_t power = 1;
  std::string form = "affine";
  std::int64_t factors = 1;
  Address means{};
  Address sums{};
  ReadAhead ahead{};
  ReadAhead also_ahead{};

  void launch(PlanBuilder& builder) const;
};

}  // namespace warpkiln::detail
