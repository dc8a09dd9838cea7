#pragma once

#include "ops/models/layer_builder.hpp"

namespace warpkiln::detail::models {

/// Boltz-1's `OutTokenFeatUpdate`, which gathers the tokens of every step for the confidence module.
class TokenAccumulator {
 public:
  /// `sigmas` are the noise levels of all steps.
  TokenAccumulator(LayerBuilder module, const Symbol& sigmas, double sigma_data, std::string precision);

  /// [B, N, U, width]
  Symbol zeros() const;
  /// Within the loop whose step is `step`.
  Symbol updated(const Symbol& sum, const Symbol& tokens) const;

 private:
  LayerBuilder module_;
  std::string precision_;
  Symbol noise_;
};

}  // namespace warpkiln::detail::models
