#pragma once

#include "plan/op_definition.hpp"

namespace warpkiln::detail::potentials {

/// A cell may be this many times thinner than the list's radius.
inline constexpr int kMostImages = 32;
/// Edges are sorted by which of this many equal steps their squared length falls in.
inline constexpr double kShells = 4096;

inline double list_radius(const Params& params) { return real_of(params, "cutoff") + real_of(params, "skin"); }

/// It tries every pair of atoms in every image that could be near enough, with no bins.
ReferenceOutputs neighbour_reference(const Params& params, const ReferenceInputs& inputs, const ReferenceRows& rows);

}  // namespace warpkiln::detail::potentials
