#pragma once

#include "convolution/convolution.hpp"
#include "plan/op_definition.hpp"

namespace warpkiln::detail::potentials {

/// Of either op, for inputs whose indices are in range. Derivatives by an edge's vector come from a complex step in the
/// forward's formula, so they share nothing with the kernel's chain rule.
ReferenceOutputs convolution_reference(const convolution::Convolution& product, const Params& params,
                                       const ReferenceInputs& inputs, const ReferenceRows& rows);

}  // namespace warpkiln::detail::potentials
