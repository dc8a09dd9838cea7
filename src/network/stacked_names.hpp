#pragma once

#include <string_view>

#include "base/text.hpp"

namespace warpkiln::detail::network {

/// The tensors that a weight's name stands for. Each pair of braces, `{0..23}` or `{first,second}`, is one leading axis
/// of the weight, along which they are stacked.
struct StackedNames {
  explicit StackedNames(std::string_view pattern);

  Strings names;  // In row-major order.
  std::vector<std::int64_t> shape;
};

}  // namespace warpkiln::detail::network
