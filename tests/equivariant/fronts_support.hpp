#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "plan/op_definition.hpp"

namespace warpkiln::test {

using Values = std::vector<double>;

/// What fixtures/make_fronts.py wrote for that value of the attribute `signs`.
detail::JsonField fronts_fixture(const std::string& signs);
/// As in that script.
Values wave(std::size_t count, double seed);
double probe(const Values& values, double seed);

/// One call of an equivariant op on contiguous f64 tensors.
struct FrontCall {
  /// Each input is a wave until it is replaced. Indices are zero.
  FrontCall(const std::string& op_name, Params given);

  std::map<std::string, Values> on_cpu() const;
  Values by_reference(const std::string& output) const;

  std::shared_ptr<const detail::OpDefinition> op;
  Params attributes;
  Params params;  // With the sizes.
  std::vector<detail::TensorSpec> tensors;
  std::map<std::string, Values> inputs;
};

}  // namespace warpkiln::test
