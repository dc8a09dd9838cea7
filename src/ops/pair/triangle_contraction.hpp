#pragma once

#include <vector>

#include "ops/layers/norms.hpp"

namespace warpkiln::detail {

/// A batched product of [L, L] matrices, one for each channel: of a and b into t. Both token axes are padded with zeros
/// to a multiple of 16, so that every length is an aligned one. The op has the statics `hidden` and `direction`.
class TriangleContraction {
 public:
  TriangleContraction(PlanBuilder& builder, RowGrid padded);

  /// Makes `ab` and `t` new buffers.
  void reserve();
  /// `rounded` says that a and b are ready for TF32. In f16, where a long sum may overflow, it is made in f32, and `t`
  /// gets each pair's channels shifted and scaled in a way that their norm undoes.
  void forward(bool rounded);
  /// From the gradient of t, in the place of t. `grad_a` may be in the place of a.
  void backward(const Address& grad_a, const Address& grad_b);
  bool sums_in_f32() const { return dtype_of(builder_.statics(), "dtype") == f16; }

  Address ab;         // The channels of a and then those of b, channel-major.
  Address t;          // Channel-major too.
  Address wide_sums;  // Room for t in f32; if it is null and needed, a new buffer.

 private:
  /// Some of the hidden channels, and the way they are contracted.
  struct Share {
    std::int64_t first;
    std::int64_t count;
    bool incoming;
  };

  std::vector<Share> shares() const;
  Operand channels(const Address& channel_major, std::int64_t first) const;
  Matmul product(const Share& share, const Operand& out, const Operand& a, bool transposed_a, const Operand& b,
                 bool transposed_b) const;
  /// Without `wide`, it is the backward.
  void launch_narrowing(const Address& wide);

  PlanBuilder& builder_;
  RowGrid grid_;
  std::int64_t hidden_;
  Address scales_;
};

}  // namespace warpkiln::detail
