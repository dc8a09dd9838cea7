#pragma once

#include "ops/models/layer_builder.hpp"

/// Layers on tensors that a model joins along their channels. Here they stay apart, and may have any widths.
namespace warpkiln::detail::models {

struct JoinedPart {
  Symbol x;
  std::int64_t width;
};

using JoinedParts = std::vector<JoinedPart>;

/// `addends` may hold a `bias` and a `residual`.
Symbol joined_linear(const LayerBuilder& module, const JoinedParts& parts, const std::string& layer,
                     std::int64_t outputs, const std::string& precision, Symbols addends = {});
JoinedParts joined_norm(const LayerBuilder& module, const JoinedParts& parts, const std::string& layer,
                        const std::string& precision);

}  // namespace warpkiln::detail::models
