#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/limits.hpp"
#include "recipe/expression.hpp"

namespace warpkiln::detail {

/// The values of one launch, in this order: the GPU's SM count, the dynamic sizes, then the caller's arguments.
/// A pointer is its address and a real number the bits of a double.
using LaunchSlots = std::array<std::int64_t, 1 + limits::kDynamicSizes + limits::kArguments>;
inline constexpr std::size_t kSmCountSlot = 0;
inline constexpr std::size_t kFirstSizeSlot = 1;

enum class Role { in, out, inout };

/// How a pointer becomes a TMA descriptor. Axes are listed outermost first, and strides count elements.
struct TensorMapSpec {
  std::vector<Expression> shape;
  std::vector<Expression> strides;  // One fewer than `shape`: the last axis is contiguous.
  std::vector<Expression> box;
  Expression swizzle;  // In bytes: 0, 32, 64 or 128.
  Expression round_to_tf32;
  Expression applies = 1;  // When zero, the kernel takes the pointer itself, and a folded signature has no map.
};

/// One parameter of a kernel.
struct ArgumentSpec {
  std::string name;
  std::string doc;
  bool pointer = false;
  Expression dtype;                    // Of the scalar, or of what the pointer points to.
  std::optional<Expression> computed;  // A scalar that the caller does not pass.
  std::size_t slot = 0;                // Where the caller's value is, otherwise.
  Role role = Role::in;
  Expression used = 1;             // When zero, a pointer may be null.
  std::optional<Expression> size;  // Elements behind a pointer.
  Expression alignment = 1;        // Bytes.
  std::optional<TensorMapSpec> tensor_map;
  // For making inputs: a scalar's value; the exclusive bound of an integer buffer's values.
  std::optional<double> real_example;
  std::optional<Expression> example;

  /// Only for a signature whose statics are folded in.
  DType type() const { return static_cast<DType>(dtype.evaluate(nullptr)); }
};

/// How a kernel is launched, as expressions of the launch's slots.
struct Signature {
  std::array<Expression, 3> grid{1, 1, 1};
  std::array<Expression, 3> block{1, 1, 1};
  std::array<Expression, 3> cluster{1, 1, 1};
  Expression shared_memory;
  bool starts_early = false;  // The kernel itself waits for the one before it on the stream.
  bool cooperative = false;
  bool one_wave = false;  // The first axis of the grid is cut to the blocks that the GPU holds at once.
  int priority = 0;
  std::vector<ArgumentSpec> arguments;

  Signature folded(std::size_t first_constant, const std::int64_t* slots) const;
};

}  // namespace warpkiln::detail
