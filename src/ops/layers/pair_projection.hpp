#pragma once

#include <optional>
#include <string>

#include "ops/layers/linear.hpp"
#include "ops/layers/products.hpp"

/// From a pair tensor to a bias for each head, and back. Logits have the strides (layer, head, batch, u, v).
namespace warpkiln::detail {

/// The logits in a tensor [layers, batch, H, U, V], or [batch, H, U, V], with these strides.
Strided as_logits(const Strided& tensor);

/// A tensor [batch, H, U, V], with its heads as channels.
RowView heads_last(const Strided& tensor);
/// The op's `mask` [B or B * samples, V], with the strides (batch, sample, key).
Strided sample_mask(const PlanBuilder& builder, const Expr& samples);
/// A new buffer [batch, head, outer, inner] with aligned rows.
Strided reserve_attention_bias(PlanBuilder& builder, const RowGrid& grid);

struct LogitOutputs {
  Strided y;  // Its batch counts samples too.
  Strided projection{};
  Strided mask{};  // Batch, sample and key.
  Expr samples = 1;
  bool base_2 = false;  // Of y, which then has no mask.
};

/// Writes `outputs` from a projection with the strides (batch, u, v, column).
void spread_logits(PlanBuilder& builder, const RowGrid& grid, const LogitOutputs& outputs, const Strided& projection,
                   std::int64_t layers = 1);

/// The sum of `parts` tensors of logits, `part_stride` apart, and of `extra`.
struct LogitGradients {
  Strided logits;
  Expr parts;
  Expr part_stride;
  Strided extra{};
  bool are_running_sums = false;  // Each head then lies in the order in which attention's backward sums it.

  /// Into `out`, as its dtype. Unless that is turned, each row is padded with zeros to a multiple of 16 columns.
  void gather(PlanBuilder& builder, const RowGrid& grid, const RowView& out, std::int64_t layers = 1) const;
};

/// weight norm(z) + bias
class PairProjection {
 public:
  PairProjection(WeightPacker& packer, const Weight& weight, const Norm& norm);

  /// `z` has aligned rows; with no norm and wide rows, it is contiguous. `spare` is as large as `z`, or null.
  void run(PlanBuilder& builder, const RowGrid& grid, const RowView& z, const LogitOutputs& outputs,
           const Address& spare = {}) const;
  /// Into a new buffer, which is returned as the attention core takes a bias in base 2.
  Strided run_for_attention(PlanBuilder& builder, const RowGrid& grid, const RowView& z, const Strided& projection,
                            const Address& spare) const;

 private:
  Weight weight_;
  PackedWeights packed_;
  std::optional<Linear> wide_;
};

class PairProjectionBackward {
 public:
  /// Takes the tensors by name.
  PairProjectionBackward(WeightPacker& packer, const std::string& weight, const std::string& bias, const Norm& norm);

  /// Writes the wanted gradients of the weights, and the contiguous `grad_z` unless it is null.
  void run(PlanBuilder& builder, const RowGrid& grid, const RowView& z, const LogitGradients& gradients,
           const Address& grad_z) const;

 private:
  void launch_fused(PlanBuilder& builder, const RowGrid& grid, const RowView& z, const Operand& grads,
                    const Address& normed, const Address& parts, const Address& grad_z) const;
  void weight_gradients(PlanBuilder& builder, const RowGrid& grid, const Operand& normed, const Operand& grads) const;
  /// From the parts of the gradients of the folded weights, and of the biases from column `first_bias` on.
  void unfold(PlanBuilder& builder, const Parts& of_weights, const Parts& of_biases, std::int64_t first_bias) const;

  Weight weight_;
  Address grad_weight_;
  Address grad_bias_;
  bool fused_;
  PackedWeights packed_;
};

}  // namespace warpkiln::detail
