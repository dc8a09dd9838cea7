#pragma once

#include <bit>
#include <cstdint>
#include <map>

#include "fake_driver/fake_driver.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"
#include "warpkiln/warpkiln.hpp"

namespace warpkiln::test {

/// A distinct, aligned device address for each `index`. The fake driver reads nothing through it.
template <class T = void>
T* device_pointer(std::uintptr_t index, std::uintptr_t byte_offset = 0) {
  return reinterpret_cast<T*>(((index + 1) << 40) + byte_offset);  // A bit_cast crashes clang 14's analyzer.
}

/// A contiguous tensor that shares no memory with one of another name.
inline NamedTensor tensor(std::string_view name, List<std::int64_t> shape, DType dtype = bf16) {
  static std::map<std::string, std::uintptr_t> indices;
  return {name, {device_pointer(indices.emplace(name, indices.size()).first->second), dtype, shape}};
}

/// How often `body` calls `operator new` on this thread. Its launches are not recorded.
int allocations_in(const std::function<void()>& body);

struct FakeGpu : Sandbox {
  FakeGpu() { fake_driver::take_launches(); }

  Runtime runtime{options()};

  static fake_driver::Launch only_launch() {
    auto launches = fake_driver::take_launches();
    REQUIRE(launches.size() == 1);
    return launches[0];
  }
};

/// Whether a launch of a built-in kernel was told that it need not wait for those before it.
inline bool is_independent(const fake_driver::Launch& launch, const std::string& template_name) {
  const auto kernel = detail::KernelTemplate::builtin(template_name);
  const auto& arguments = kernel->manifest.signature.arguments;
  const auto found = std::ranges::find(arguments, "independent", &detail::ArgumentSpec::name);
  return found != arguments.end() &&
         launch.parameter<std::uint32_t>(static_cast<std::size_t>(found - arguments.begin())) != 0;
}

}  // namespace warpkiln::test
