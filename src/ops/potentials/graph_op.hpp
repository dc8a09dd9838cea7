#pragma once

#include "plan/op_definition.hpp"

namespace warpkiln::detail::potentials {

/// What the ops on a graph of atoms share. All of their tensors are contiguous.
class GraphOp : public OpDefinition {
 public:
  std::vector<Requirement> requirements(const OpScope& scope) const override;

 protected:
  using OpDefinition::OpDefinition;

  double bytes(const Params& params) const;
};

/// f32 or f64.
ParamSpec real_dtype_param();
ParamSpec flag_param(std::string name, std::string doc);
ParamSpec length_param(std::string name, std::string doc, double fallback);
std::vector<SizeSpec> graph_sizes();
/// It has no gradient, and its rows are slices across the first axis.
TensorSpec graph_tensor(Role role, std::string name, std::string doc, Strings shape, std::string dtype);

}  // namespace warpkiln::detail::potentials
