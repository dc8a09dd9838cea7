#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/layers/planner.hpp"
#include "ops/reference/row_grid.hpp"

namespace warpkiln::detail {

/// What an op computes, apart from how it runs. Its backward follows from the same description.
struct OpDescription {
  /// The rows of `output` that lie on `grid`, in row-major order.
  using Maths = reference::Array (*)(reference::Tape& tape, const Params& params, const std::string& output,
                                     const reference::Grid& grid);
  struct Cases {
    std::vector<OpCase> small;
    std::vector<OpCase> large;  // Too slow for the backward's reference, which cannot sample.
    Strings typical{""};        // The parameters, but for dtypes and sizes, of the cases with hard inputs.
    Strings long_sums{};        // Problems that are run in f16 with large biases.
    Strings hard_modes{};       // The dtypes and sizes for hard inputs, if the op does not take all.
  };

  std::string name;
  std::string summary;
  /// The flag of an optional tensor need be listed only if it has a default other than false.
  std::vector<ParamSpec> statics;
  std::vector<SizeSpec> sizes;
  /// Each has a `channel_axis`.
  std::vector<TensorSpec> (*tensors)(const Params& statics);
  void (*check)(const Params& statics) = nullptr;
  std::vector<Requirement> (*size_rules)(const OpScope& scope) = nullptr;
  double (*flops)(const Params& params);
  Maths maths;
  bool is_module = false;            // It chains several products, and so gets twice the error band.
  std::int64_t sampled_rows = 1024;  // Of a large problem.
  Cases (*cases)();
  /// Test data for the tensors of `index_dtype`.
  SizeValues (*example_index)(const Params& params) = nullptr;
};

std::shared_ptr<const OpDefinition> make_forward(const OpDescription& description, Planner planner);
/// It has no backward. Its activations are f32, and its `precision`, if it has one, names the operands of its products.
std::shared_ptr<const OpDefinition> make_inference_op(const OpDescription& description, Planner planner);
/// A part of other ops, which networks put in their place. It has no backward.
std::shared_ptr<const OpDefinition> make_stage_op(const OpDescription& description, Planner planner);
std::shared_ptr<const OpDefinition> make_backward(const OpDescription& description, Planner planner);

}  // namespace warpkiln::detail
