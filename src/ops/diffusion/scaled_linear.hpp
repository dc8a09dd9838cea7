#pragma once

#include <string>

#include "ops/common/weight_packer.hpp"

namespace warpkiln::detail {

/// y = residual + scale * (x w^T) on the GEMM core, for the samples' rows and a scale that they share.
class ScaledLinear {
 public:
  /// With `sigmoid`, the scale is a gate's logits.
  ScaledLinear(WeightPacker& packer, const Weight& weight, bool sigmoid);

  /// All are contiguous. `residual` may be null.
  void run(PlanBuilder& builder, const std::string& y, const std::string& x, const std::string& scale,
           const std::string& residual) const;

 private:
  std::int64_t width_;
  std::int64_t depth_;
  bool sigmoid_;
  PackedWeights packed_;
};

}  // namespace warpkiln::detail
