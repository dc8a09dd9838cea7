#include "ops/equivariant/polynomial_slots.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"

namespace warpkiln::detail {
namespace {

/// True where no two rows share memory: of any two axes, one steps over all of the other.
std::string rows_apart_test(const TensorSpec& spec) {
  const std::size_t axes = spec.shape.size() - 1;
  Strings empty;
  Strings apart;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    const std::string& size = spec.shape[axis];
    empty.push_back(size + " == 0");
    apart.push_back(fmt::format("{}.stride{} >= {}", spec.name, axis, spec.shape.back()));
    for (std::size_t other = 0; other < axis; ++other) {
      apart.push_back(
          fmt::format("({1} == 1 || {3} == 1 || {0}.stride{2} >= {0}.stride{4} * ({3} - 1) + {5} || "
                      "{0}.stride{4} >= {0}.stride{2} * ({1} - 1) + {5})",
                      spec.name, size, axis, spec.shape[other], other, spec.shape.back()));
    }
  }
  return fmt::format("{} || {}", join(empty, " || "), join(apart, " && "));
}

}  // namespace

std::vector<Requirement> layout_requirements(const std::vector<TensorSpec>& tensors, const Params& statics) {
  std::vector<Requirement> all;
  for (const TensorSpec& spec : tensors) {
    if (!spec.present(statics)) continue;
    const std::string last_is_dense = fmt::format("{}.stride{} == 1", spec.name, spec.shape.size() - 1);
    if (spec.name == PolynomialCall::kFaultsTensor) {
      all.push_back(
          {fmt::format("{} && {}.stride0 == 2", last_is_dense, spec.name), spec.name + " must be contiguous"});
      continue;
    }
    all.push_back(
        {last_is_dense, fmt::format("the last axis of {} must have stride 1; pass a contiguous copy", spec.name)});
    if (spec.role == Role::in) continue;
    all.push_back({rows_apart_test(spec), fmt::format("the rows of {} overlap; give each its own memory", spec.name)});
  }
  return all;
}

polynomial::HostCall host_call(const PolynomialCall& call, const Schema& schema, const std::vector<TensorSpec>& tensors,
                               const CallSlots& slots) {
  const auto size_of_name = [&](const std::string& name) {
    return slots[kFirstSizeSlot + static_cast<std::size_t>(find_named(schema.sizes, name) - schema.sizes.data())];
  };
  std::map<std::string, polynomial::HostCall::Rows, std::less<>> by_name;
  const std::int64_t* slot = &slots[kFirstSizeSlot + schema.sizes.size()];
  for (const TensorSpec& spec : tensors) {
    polynomial::HostCall::Rows& rows = by_name[spec.name];
    rows.data = std::bit_cast<void*>(*slot);
    std::copy_n(slot + 1, spec.shape.size() - 1, rows.strides.begin());
    slot += 1 + spec.shape.size();
  }

  polynomial::HostCall host;
  std::ranges::transform(call.batch_sizes, host.batch.begin(), size_of_name);
  for (const polynomial::Operand& input : call.polynomial.inputs) host.inputs.push_back(by_name.at(input.name));
  for (const polynomial::Operand& output : call.polynomial.outputs) host.outputs.push_back(by_name.at(output.name));
  for (const polynomial::Index& index : call.polynomial.indices) {
    const bool permuted = index.order == polynomial::Index::Order::permuted;
    host.indices.push_back({by_name.at(index.name).data, permuted ? by_name.at(index.name + "_order").data : nullptr,
                            size_of_name(call.index_sizes[host.indices.size()])});
  }
  host.math = call.math;
  host.index_dtype = call.index_dtype;
  host.accumulates = call.accumulates;
  if (call.checks_indices) host.faults = static_cast<std::int64_t*>(by_name.at(PolynomialCall::kFaultsTensor).data);
  return host;
}

}  // namespace warpkiln::detail
