#pragma once

#include <string>

#include "ops/layers/pair_projection.hpp"
#include "ops/layers/views.hpp"

namespace warpkiln::detail {

/// Launches of the attention core. Its tensors have the strides (batch, row, head, token), and contiguous, aligned
/// channels. The op has the statics `H`, `D` and `scale`.
struct Attention {
  Expr batch{};
  Expr rows{};
  Expr queries{};
  Expr keys{};
  Strided q{};
  Strided k{};
  Strided v{};
  Strided bias{};          // Batch, head and query.
  Address scale_factor{};  // In device memory; it multiplies the scale of a forward.
  bool bias_in_base_2 = false;
  std::string masking = "none";
  Strided mask{};
  bool many_rows = false;     // In the usual call.
  std::string packed_form{};  // Of the mask, if it has been packed.
  Address packed_mask{};

  struct Outputs {
    Strided o;
    Strided gate{};
    Address statistics{};
    Address lse{};
    Address maximum{};
    bool only_for_backward = false;  // The statistics then hold the log-sum-exp, and what its rounding lost.
  };
  struct Gradients {
    Strided o;
    Address statistics;
    Strided grad_o;
    Strided grad_q;  // Any of these may be null.
    Strided grad_k;
    Strided grad_v;
    bool wants_bias = false;
  };

  /// A mask with the strides (batch, row, key), unless it is null. It replaces logits, or with `additive` is scaled by
  /// the op's `inf` and added.
  void mask_with(const Strided& keep, bool additive);
  /// `o`, and a new buffer for the statistics that the backward needs.
  Outputs outputs_for_backward(PlanBuilder& builder, const Strided& o) const;

  void forward(PlanBuilder& builder, const Outputs& outputs);
  /// Returns the gradient of the bias, which is yet to be gathered.
  LogitGradients backward(PlanBuilder& builder, const Gradients& gradients);

 private:
  void pack_mask(PlanBuilder& builder, const std::string& form);
};

/// A tensor with the strides (sample, head, token), whose samples are `samples` rows of each batch.
Strided as_samples(const Strided& tensor, const Expr& samples);

}  // namespace warpkiln::detail
