#pragma once

#include <string>
#include <vector>

#include "ops/layers/operands.hpp"
#include "ops/layers/views.hpp"

/// Plain products and sums.
namespace warpkiln::detail {

/// out [rows, columns] = a [rows, depth] b [columns, depth]^T, for a batch of matrices that follow each other.
struct Matmul {
  Operand out;
  Operand a;
  Operand b;
  Expr rows;
  Expr columns;
  Expr depth;
  Expr batch = 1;
  bool transposed_a = false;
  bool transposed_b = false;
  bool raw_b = false;  // In fp32, b is not yet rounded or split for TF32.
  bool aligned_output = true;

  void launch(PlanBuilder& builder) const;
};

/// A sum over many rows, made in slices across the GPU and left as fp32 [slices, width] to be added in a fixed order.
struct Parts {
  Expr slices;
  Expr width;
  Address address{};  // Null until it is reserved.

  void reserve(PlanBuilder& builder) { address = builder.buffer(f32, slices * width); }
};

/// Gathers columns of `Parts` to be added up, so that few launches do it all.
class Totals {
 public:
  /// `count` columns from `first` on go into `out`, unless that is null. All outputs have one dtype.
  void add(const Parts& parts, const Address& out, const Expr& first, const Expr& count);
  void add(const Totals& others);
  /// Once, after all of the above.
  void launch(PlanBuilder& builder) const;

  /// out [slices, columns] = the sums of each slice of `source` [rows, columns].
  struct Sum {
    Address out{};
    Operand source{};
    Expr rows = 0;
    Expr columns = 0;
  };

 private:
  std::vector<Sum> sums_;
};

/// `grads` [rows, height]^T `input` [rows, depth]. `grads` may be the sum of `terms` matrices that follow each other.
Parts weight_gradient_parts(PlanBuilder& builder, const Operand& grads, const Operand& input, const Expr& rows,
                            const Expr& height, const Expr& depth, int terms = 1);
/// The same in one piece, straight into `out`. It leaves SMs idle, for the independent launches after it to take.
void whole_weight_gradient(PlanBuilder& builder, const Address& out, const Operand& grads, const Operand& input,
                           const Expr& rows, const Expr& height, const Expr& depth);
/// The column sums of `grads` [rows, columns].
Parts column_sum_parts(PlanBuilder& builder, const Operand& grads, const Expr& rows, const Expr& columns);

/// A linear layer by the names of its tensors.
struct Layer {
  std::string weight;
  std::string bias;
  std::int64_t width;
};

/// Writes the wanted gradients of layers that read `input` [rows, depth], from those of their outputs side by side.
void layer_gradients(PlanBuilder& builder, const std::vector<Layer>& layers, const Operand& grads, const Operand& input,
                     const Expr& rows, std::int64_t depth);
/// The same, but for the last launch. The weights' gradients are made from `terms` matrices of `grads`.
[[nodiscard]] Totals layer_gradient_parts(PlanBuilder& builder, const std::vector<Layer>& layers, const Operand& grads,
                                          const Operand& input, const Expr& rows, std::int64_t depth, int terms = 1);

/// `layer_gradient_parts` for rows that are made a slab at a time, so that they are never all in memory.
class SlabGradients {
 public:
  SlabGradients(PlanBuilder& builder, std::vector<Layer> layers, Exprs slab_rows, std::int64_t depth);

  /// Once for each slab, in order.
  void add(const Operand& grads, const Operand& input);
  [[nodiscard]] Totals totals() const;

 private:
  PlanBuilder& builder_;
  std::vector<Layer> layers_;
  Exprs slab_rows_;
  std::int64_t depth_;
  std::size_t added_ = 0;
  Parts of_weights_{0, 0};
  Parts of_biases_{0, 0};
  Address next_weights_;
  Address next_biases_;
};

/// out [columns] = the sum of the `rows` rows of the fp32 matrix `parts`.
void sum_parts(PlanBuilder& builder, const Address& out, const Operand& parts, const Expr& rows, const Expr& columns,
               bool aligned);

}  // namespace warpkiln::detail
