#include "network/host_tensors.hpp"

#include <fmt/format.h>

#include <bit>

#include "launch/overlap.hpp"

namespace warpkiln::detail::network {
namespace {

constexpr std::int64_t kUnknown = -1;

SizeValues read_named_sizes(const Dataflow& flow, Sizes sizes) {
  SizeValues values(flow.size_names.size(), kUnknown);
  for (const auto& [name, value] : sizes) {
    const auto known = std::ranges::find(flow.size_names, name);
    if (known == flow.size_names.end()) reject("{}", unknown_name("size", name, flow.size_names));
    if (value < 0) reject("the size {} is {}; give a count", name, value);
    values[static_cast<std::size_t>(known - flow.size_names.begin())] = value;
  }
  return values;
}

void require_known(const Dataflow& flow, const SizeValues& sizes, std::size_t slot) {
  if (sizes[slot] == kUnknown)
    reject("nothing says what the size {} is; give it among the sizes", flow.size_names[slot]);
}

/// An axis that is a size alone says what that size is.
void learn_sizes(const HostTensor& expected, const Tensor& given, SizeValues& sizes) {
  for (std::size_t axis = 0; axis < std::min(expected.shape.size(), given.shape().size()); ++axis) {
    const std::vector<std::size_t> slots = expected.shape[axis].slots();
    if (slots.size() != 1 || !expected.shape[axis].is_same_as(Expr::slot(slots[0]))) continue;
    if (sizes[slots[0]] == kUnknown) sizes[slots[0]] = given.shape()[axis];
  }
}

void check_tensor(const Dataflow& flow, const HostTensor& expected, const Tensor& given, const SizeValues& sizes) {
  if (given.dtype() != expected.dtype) {
    reject("{} is {}, but must be {}; convert it", expected.name, name_of(given.dtype()), name_of(expected.dtype));
  }
  const SizeValues shape = evaluate(expected.shape, sizes.data());
  if (!std::ranges::equal(shape, given.shape())) {
    Strings axes;
    for (const Expr& size : expected.shape) axes.push_back(size.format(flow.size_names));
    reject("{} is [{}], but must be [{}], which is [{}] in this call", expected.name, fmt::join(given.shape(), ", "),
           join(axes, ", "), fmt::join(shape, ", "));
  }
  if (!is_contiguous(given)) reject("{} is not contiguous; pass a contiguous copy", expected.name);
  if (reinterpret_cast<std::uintptr_t>(given.data()) % size_of(given.dtype()) != 0) {
    reject("{} is at {}, which is not aligned to its elements", expected.name, given.data());
  }
}

void reject_shared_outputs(const std::vector<HostTensor>& expected, const std::vector<const NamedTensor*>& given) {
  std::vector<Footprint> footprints;
  for (std::size_t index = 0; index < given.size(); ++index) {
    footprints.push_back(Footprint::of(*given[index], expected[index].output != kNone));
  }
  for (const Footprint& output : footprints) {
    for (const Footprint& other : output.is_written ? footprints : std::span<Footprint>()) {
      if (&other == &output || std::max(output.begin, other.begin) >= std::min(output.end, other.end)) continue;
      reject(
          "the output {0} overlaps {1}; give it memory of its own, or give it the name of the input that it replaces",
          output.tensor->name, other.tensor->name);
    }
  }
}

}  // namespace

SizeValues read_sizes(const LoweredNetwork& network, List<NamedTensor> tensors, Sizes sizes) {
  SizeValues values = read_named_sizes(network.flow(), sizes);
  for (const auto& [name, tensor] : tensors) learn_sizes(network.host_tensor(name), tensor, values);
  for (std::size_t slot = 0; slot < values.size(); ++slot) require_known(network.flow(), values, slot);
  return values;
}

HostCall read_host_call(const LoweredNetwork& network, List<NamedTensor> tensors, Sizes sizes) {
  const Dataflow& flow = network.flow();
  const std::vector<HostTensor>& expected = network.host_tensors();
  std::vector<const NamedTensor*> given(expected.size());
  for (const NamedTensor& tensor : tensors) {
    const auto index = static_cast<std::size_t>(&network.host_tensor(tensor.name) - expected.data());
    if (std::exchange(given[index], &tensor) != nullptr) reject("{} is given twice; keep one", tensor.name);
  }
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (given[index] == nullptr) reject("the tensor {} is missing; pass every input and output", expected[index].name);
  }
  HostCall call{read_sizes(network, tensors, sizes), {}};
  for (std::size_t index = 0; index < given.size(); ++index) {
    const Tensor& tensor = given[index]->tensor;
    check_tensor(flow, expected[index], tensor, call.sizes);
    call.addresses.push_back(std::bit_cast<std::int64_t>(tensor.data()));
    if (tensor.data() == nullptr && std::ranges::count(tensor.shape(), 0) == 0)
      call.without_data = expected[index].name;
  }
  reject_shared_outputs(expected, given);
  return call;
}

Tensor host_tensor_at(const LoweredNetwork& network, std::string_view name, Sizes sizes, const void* data) {
  const HostTensor& tensor = network.host_tensor(name);
  const SizeValues values = read_named_sizes(network.flow(), sizes);
  for (const Expr& size : tensor.shape) {
    for (const std::size_t slot : size.slots()) require_known(network.flow(), values, slot);
  }
  return {data, tensor.dtype, evaluate(tensor.shape, values.data())};
}

}  // namespace warpkiln::detail::network
