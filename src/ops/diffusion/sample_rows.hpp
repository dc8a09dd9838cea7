#pragma once

#include <string>

#include "ops/layers/linear.hpp"

/// For planning ops on [S, U, channels] that also take a tensor [B, U, channels], which S / B adjacent samples share.
namespace warpkiln::detail {

/// The widest rows that a band kernel takes when it reads two tensors.
inline constexpr std::int64_t kPairedBandBytes = 512;
inline constexpr std::int64_t kNoBands = 0;

/// `aligned`: every activation that the op reads is contiguous. `plain_weights`: see `weights_are_plain`.
std::vector<Planner::Variant> layer_variants();
/// Those, and `per_sample`: the samples share nothing.
std::vector<Planner::Variant> conditioned_variants();
Expr activations_are_contiguous(const OpScope& scope);
/// The address of an activation, or of a contiguous copy unless the call is `aligned`. Null if it is absent.
Address contiguous_input(PlanBuilder& builder, const std::string& name);
std::vector<Requirement> sample_requirements(const OpScope& scope);

/// S * U
Expr sample_row_count(const OpScope& scope);
/// The rows of the shared tensors, by the variant `per_sample`. Configs follow the bucket of S, and B has only one.
Expr shared_row_count(const PlanBuilder& builder);
/// `arguments`, with the arguments `rows`, `samples` and `length`.
Arguments with_samples(const OpScope& scope, Arguments arguments);

/// The scale of a `Linear` that the samples share.
Linear::Scale shared_scale(const OpScope& scope, const Address& address, bool sigmoid);

/// `own`, and the templates of `Linear`, `WeightPacker` and `contiguous_input`; for a backward, of `layer_gradients`.
Strings with_layer_templates(Strings own, bool backward);

/// Writes `grad_residual` if it is wanted.
void pass_residual_gradient(PlanBuilder& builder, const Address& grad_y, std::int64_t width);

/// y = factor(scale) * norm(x) + shift, for contiguous x and y, and a scale and a shift that the samples share.
struct Modulation {
  std::int64_t width = 0;
  std::string factor;  // plain, sigmoid or one_plus.
  std::string norm = "none";
  /// The backward rounds its sums over the samples. With this, what that took away follows them, in as many rows again.
  bool keeps_remainders = false;

  /// `shift` has the row stride of `scale`. With one, `x` must be the op's `contiguous_input` and a launch must come
  /// before this one, since `x` is then read without waiting for that launch to end.
  void forward(PlanBuilder& builder, const Address& y, const Address& x, const Operand& scale,
               const Address& shift = {}) const;
  /// `grad_x` may be null, or `x`. `grad_shift` has the row stride of `grad_scale`.
  void backward(PlanBuilder& builder, const Address& grad_x, const Address& x, const Address& grad_y,
                const Operand& scale, const Operand& grad_scale, const Address& grad_shift = {}) const;
};

}  // namespace warpkiln::detail
