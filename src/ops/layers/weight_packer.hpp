#pragma once

#include <string>
#include <vector>

#include "ops/layers/norms.hpp"

namespace warpkiln::detail {

/// A matrix of weights [rows, columns], where the caller has it.
struct Weight {
  Address address;
  Expr row_stride;
  Expr column_stride;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Address bias{};
  /// If not zero, the rows come in layers of this many, and the weights of `folded` are folded into them.
  std::int64_t layer_rows = 0;
  Expr layer_stride = 0;
  Norm folded{};
  bool is_transposed = false;

  /// From tensors by name. A third axis counts layers.
  static Weight of(const PlanBuilder& builder, const std::string& weight, const std::string& bias = {});
  Weight transposed() const {
    return {.address = address,
            .row_stride = column_stride,
            .column_stride = row_stride,
            .rows = columns,
            .columns = rows,
            .is_transposed = !is_transposed};
  }
  Weight folding(const Norm& norm) const;
};

/// How weights are laid out for a kernel.
struct Packing {
  bool depth_in_lane_order = false;
  bool output_in_lane_order = false;
  bool split = false;         // For `tf32x3`, into a plane of high parts and one of low parts.
  bool raw = false;           // Not even rounded for `tf32`.
  bool depth_of_f32 = false;  // The lane order is that of f32 rows, whatever the weights are.
  bool output_of_f32 = false;

  static Packing for_bands() { return {.depth_in_lane_order = true, .output_in_lane_order = true}; }
  static Packing for_gemm() { return {.split = true}; }
};

/// Where a matrix goes in an image of shared memory. It is cut into tiles of 128 bytes' worth of rows each; or, if
/// `columns` is one group, into tiles of all its rows.
struct Tiling {
  Address first;
  std::int64_t rows;  // Of one tile.
  std::int64_t columns;
  std::int64_t stride;  // Elements from one tile to the next.
};

struct PackedWeights {
  Address weights;
  Address biases;  // fp32, one for each packed row, zero where none was given.
  bool biased = false;
  bool raw = false;  // They are the caller's own: not rounded for `tf32`, and the biases of their dtype, or null.

  /// The statics `BIAS_T` and, on the portable back end, `RAW_B`.
  Params gemm_statics(const PlanBuilder& builder) const;
};

/// The test of a variant: the GEMM core can read all of the op's matrices of weights where they are.
Expr weights_are_plain(const OpScope& scope);

/// Gathers what a plan needs packed, so that few launches do it all.
class WeightPacker {
 public:
  /// `plain` says that `weights_are_plain` holds.
  WeightPacker(PlanBuilder& builder, PlanBuilder::Phase phase, bool plain = false);

  const PlanBuilder& builder() const { return builder_; }
  /// The columns in 64 bytes, within which lane order permutes.
  std::int64_t group() const { return 64 / element_bytes(builder_); }

  bool is_plain() const { return plain_; }

  /// For the GEMM core: the matrix itself if the weights are plain and it is not transposed, else a packed copy.
  PackedWeights for_gemm(const Weight& weight);
  /// One below another, each padded to `rows` by `columns`.
  PackedWeights stack(const std::vector<Weight>& parts, std::int64_t rows, std::int64_t columns, Packing packing);
  /// The same, with a group of rows from each by turns.
  PackedWeights pair(const Weight& gates, const Weight& values, std::int64_t rows, std::int64_t columns,
                     Packing packing);
  /// Side by side, the last padded to make `columns` in all.
  PackedWeights side_by_side(const std::vector<Weight>& parts, std::int64_t columns, Packing packing);

  /// Room for an image that `tile` fills.
  Address reserve(std::int64_t elements);
  /// One matrix, or a pair of them, each padded to `rows` by `columns`. Returns the packed biases.
  Address tile(const std::vector<Weight>& parts, std::int64_t rows, std::int64_t columns, Packing packing,
               const Tiling& tiling);

  /// Once, after all of the above. A call for which `needless` holds packs nothing.
  void launch(const Expr& needless = false);

 private:
  struct Job {
    Weight source;
    Address packed;
    Address packed_bias;  // Null unless the job starts its rows.
    std::int64_t whole_rows;
    std::int64_t whole_columns;
    std::int64_t padded_rows;
    std::int64_t padded_columns;
    int form;
  };
  struct Place {
    std::int64_t row = 0;
    std::int64_t column = 0;
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    bool paired = false;
  };

  PackedWeights add(const std::vector<std::pair<Weight, Place>>& parts, std::int64_t rows, std::int64_t columns,
                    Packing packing);
  Address reserve_biases(std::int64_t rows);
  int form_of(Packing packing, bool paired) const;
  void launch_jobs(std::span<const Job> jobs, const Expr& needless);

  PlanBuilder& builder_;
  PlanBuilder::Phase phase_;
  bool plain_;
  std::vector<Job> jobs_;
  Address weights_;  // Both buffers are made for the first job, and grow with each.
  Address biases_;
  std::int64_t weight_count_ = 0;
  std::int64_t bias_count_ = 0;
};

}  // namespace warpkiln::detail
