#pragma once

#include <cstdint>
#include <functional>

namespace warpkiln::detail::reference {

/// Calls `body` on ranges that cover [0, count), from several threads if `count` items of `work` operations each are
/// worth that.
void in_parallel(std::int64_t count, std::int64_t work, const std::function<void(std::int64_t, std::int64_t)>& body);

}  // namespace warpkiln::detail::reference
