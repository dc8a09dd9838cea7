#pragma once

#include <string>
#include <vector>

#include "ops/layers/products.hpp"
#include "ops/msa/grouped_rows.hpp"

namespace warpkiln::detail {

/// The backward of layers that read LN(x), in one pass for each set of them. The op has `C`.
class FusedProjectionBackward {
 public:
  struct Pass {
    Strings layers;          // Names of weights of one shape, whose outputs are the groups, side by side.
    std::string gate_out{};  // If the layers make a gate, the name of the weights that follow it.
  };

  /// Whether this can serve passes of that many output channels, on this GPU.
  static bool fits(const PlanBuilder& builder, std::int64_t channels, bool gated);

  FusedProjectionBackward(WeightPacker& packer, const GroupedRows& rows, Norm norm, std::vector<Pass> passes);

  /// `groups` holds the gradient of the layers' outputs; or for a gate what is gated, and `beside` is then the output's
  /// gradient. With `residual`, `beside` is added to `grad_x`. All but `groups` are contiguous. Passes run in order,
  /// and the last writes the norm's gradients. A gate's `grad_gated` is laid out as `groups`, and may be in their
  /// place.
  void run(PlanBuilder& builder, std::size_t pass, const Address& grad_x, const Address& x, const Strided& groups,
           const Address& beside, bool residual, const Address& grad_gated = {});

 private:
  GroupedRows rows_;
  Norm norm_;
  std::vector<Pass> passes_;
  std::vector<std::pair<Address, Address>> packed_;  // Each pass's layers, and its `gate_out`.
  Parts norm_parts_;
};

}  // namespace warpkiln::detail
