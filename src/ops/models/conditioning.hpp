#pragma once

#include "ops/models/trunk_layers.hpp"

/// What the denoiser needs and that does not depend on the noise.
namespace warpkiln::detail::models {

/// The atoms fill W windows.
inline constexpr const char* kWindowedAtoms = "32 * W";

struct Conditions {
  Symbol q, c;
  OfStacks biases{};  // Each is [layers, B, heads, queries, keys].
};

/// Declares the input `z`, and `relative_position_encoding` unless the two are joined in one.
Symbol condition_pairs(const LayerBuilder& module, const Family& family, const std::string& precision);

/// Declares the size W and the atoms' inputs. `z` has been conditioned, and has the type `z_dtype`.
/// The biases have the dtype of the precision `pair`.
Conditions condition_stacks(const LayerBuilder& module, const Family& family, const Params& params,
                            const Tracks& tracks, DType z_dtype, const Precisions& precisions);

}  // namespace warpkiln::detail::models
