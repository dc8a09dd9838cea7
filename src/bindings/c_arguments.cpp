#include "bindings/c_arguments.hpp"

#include <algorithm>
#include <cstring>

#include "bindings/c_structs.hpp"

namespace warpkiln::detail {
namespace {

template <class T>
T value_of(const warpkiln_arg& arg) {
  T value;
  std::memcpy(&value, arg.value, sizeof(T));
  return value;
}

[[noreturn]] void reject_size(const warpkiln_arg& arg, std::string_view kind) {
  reject("no WARPKILN_ARG_{} has {} bytes; give the address and the sizeof of one variable of that kind", kind,
         arg.size);
}

/// The argument as whichever of `Types` has its size.
template <class Type, class... Others>
Arg scalar(const warpkiln_arg& arg, std::string_view kind) {
  if (arg.size == sizeof(Type)) return value_of<Type>(arg);
  if constexpr (sizeof...(Others) == 0) {
    reject_size(arg, kind);
  } else {
    return scalar<Others...>(arg, kind);
  }
}

Arg raw_bytes(const warpkiln_arg& arg) {
  if (arg.size == 0) reject_size(arg, "BYTES");
  ArgData data;
  data.kind = ArgData::Kind::bytes;
  data.size = arg.size;
  data.object = arg.value;
  if (arg.size <= sizeof(data.bits)) std::memcpy(&data.bits, arg.value, arg.size);
  return Arg(data);
}

}  // namespace

Sizes CallArguments::sizes(const warpkiln_size* given, std::size_t count) {
  const auto items = array_of(given, count, "sizes");
  sizes_.reserve(count);
  for (const warpkiln_size& size : items) sizes_.emplace_back(required(size.name, "a size's name"), size.value);
  return sizes_;
}

Arg CallArguments::arg(const warpkiln_arg& given) {
  required(given.value, "value");
  switch (given.kind) {
    case WARPKILN_ARG_TENSOR:
      if (given.size != sizeof(DLTensor)) reject_size(given, "TENSOR");
      return tensors_.emplace_back(tensor_from(*static_cast<const DLTensor*>(given.value)));
    case WARPKILN_ARG_POINTER: return scalar<void*>(given, "POINTER");
    case WARPKILN_ARG_INT: return scalar<std::int8_t, std::int16_t, std::int32_t, std::int64_t>(given, "INT");
    case WARPKILN_ARG_UINT: return scalar<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>(given, "UINT");
    case WARPKILN_ARG_FLOAT: return scalar<float, double>(given, "FLOAT");
    case WARPKILN_ARG_BYTES: return raw_bytes(given);
    default: reject("kind is {}, but must be one of the WARPKILN_ARG_* constants", given.kind);
  }
}

std::span<const Arg> CallArguments::args(const warpkiln_arg* given, std::size_t count) {
  const auto items = array_of(given, count, "args");
  args_.reserve(count);
  tensors_.reserve(static_cast<std::size_t>(std::ranges::count(items, WARPKILN_ARG_TENSOR, &warpkiln_arg::kind)));
  try {
    for (const warpkiln_arg& item : items) args_.push_back(arg(item));
  } catch (const Error& error) {
    reject("args[{}]: {}", args_.size(), error.what());
  }
  return args_;
}

List<NamedTensor> CallArguments::named_tensors(const warpkiln_named_tensor* given, std::size_t count, Reader reader) {
  const auto items = array_of(given, count, "tensors");
  named_tensors_.reserve(count);
  const warpkiln_named_tensor* first_on_gpu = nullptr;
  for (const warpkiln_named_tensor& item : items) {
    const std::string_view name = required(item.name, "a tensor's name");
    named_tensors_.push_back(
        {name, within(name, [&] { return tensor_from(*required(item.tensor, "the tensor"), reader); })});
    if (item.tensor->device.device_type != kDLCUDA) continue;
    if (first_on_gpu == nullptr) first_on_gpu = &item;
    if (const int gpu = first_on_gpu->tensor->device.device_id; item.tensor->device.device_id != gpu) {
      reject("{} is on GPU {}, but {} is on GPU {}; move them to one", name, item.tensor->device.device_id,
             first_on_gpu->name, gpu);
    }
  }
  return named_tensors_;
}

}  // namespace warpkiln::detail
