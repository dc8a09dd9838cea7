#pragma once

#include "ops/description/op_description.hpp"

namespace warpkiln::detail {

OpDescription describe_outer_product_mean();
OpDescription describe_pair_weighted_averaging();
OpDescription describe_bias_only_attention();

/// Few enough that a head's channels of all sequences are numbered in 32 bits.
inline SizeSpec sequence_size(std::string name, std::string doc) {
  return {std::move(name), std::move(doc), {64, 256, 1024, 4096}, 1024, std::int64_t{1} << 23};
}

}  // namespace warpkiln::detail
