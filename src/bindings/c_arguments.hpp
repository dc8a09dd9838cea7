#pragma once

#include <array>
#include <memory_resource>
#include <vector>

#include "bindings/c_tensors.hpp"
#include "warpkiln/warpkiln.h"
#include "warpkiln/warpkiln.hpp"

namespace warpkiln::detail {

/// The sizes, arguments or tensors of one C call, checked and in C++ form. Usual counts allocate nothing.
/// Call each member at most once; what it returns lasts as long as this object.
class CallArguments {
 public:
  Sizes sizes(const warpkiln_size* given, std::size_t count);
  std::span<const Arg> args(const warpkiln_arg* given, std::size_t count);
  List<NamedTensor> named_tensors(const warpkiln_named_tensor* given, std::size_t count, Reader reader = Reader::gpu);

 private:
  Arg arg(const warpkiln_arg& given);

  std::array<std::byte, 4096> stack_;
  std::pmr::monotonic_buffer_resource memory_{stack_.data(), stack_.size()};
  std::pmr::vector<Size> sizes_{&memory_};
  std::pmr::vector<Arg> args_ = std::pmr::vector<Arg>(&memory_);  // In braces the pointer would be an Arg.
  std::pmr::vector<Tensor> tensors_{&memory_};                    // Those of `args_`, which point to them.
  std::pmr::vector<NamedTensor> named_tensors_{&memory_};
};

}  // namespace warpkiln::detail
