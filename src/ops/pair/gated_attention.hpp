#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>

#include "ops/layers/attention.hpp"
#include "ops/layers/linear.hpp"

namespace warpkiln::detail {

/// y = (sigmoid(n w_g^T + b_g) * attention) w_o^T + b_o + residual with n = norm(x), as the modules have it. If the op
/// has `w_q`, then q, k and v are projections of n too.
struct GatedAttention {
  Address x;  // Contiguous.
  Expr rows;
  Norm norm;
  bool residual = false;
  Norm q_norm{};
  Norm k_norm{};
  bool norms_each_head = false;  // Else all heads together.
  /// The heads in a matrix with a row for each of x.
  std::function<Strided(const Operand&)> heads_of{};
  /// Lacks its bias, and q, k and v if they are projected.
  Attention attention{};

  /// What a forward leaves for its backward, all contiguous. A forward writes those that are not null, and a backward
  /// takes all or none.
  struct Saved {
    std::array<Address, 3> projections{};  // q, k and v, before their norms.
    Address o{};                           // Before the gate.
    Address statistics{};
  };
  Saved saved{};

  /// The module's own launches. `make_bias` comes after the weights are packed, and may use y as spare memory.
  void forward(PlanBuilder& builder, WeightPacker& packer, const std::function<Strided()>& make_bias);

  struct BiasGradient {
    bool wanted = true;
    /// If the bias is a projection of n, that layer. Its gradient then travels with those of the others.
    std::string weight{};
    /// Takes the gradient of the bias, and where that layer's goes.
    std::function<void(LogitGradients, const Operand&)> take{};
  };
  /// Writes the wanted gradients of the weights, of `grad_x` unless it is null, and of q, k and v if they are given.
  void backward(PlanBuilder& builder, WeightPacker& packer, const std::function<Strided()>& make_bias,
                const BiasGradient& bias, const Address& grad_y, const Address& grad_x);
};

/// The templates that it may launch, after `own`.
Strings gated_attention_templates(Strings own, bool backward);

}  // namespace warpkiln::detail
