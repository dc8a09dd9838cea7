#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace warpkiln::detail {

/// `500ms`, `2s`, `10m`, `12h`, `30d`, or plain seconds.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);
std::string format_duration(std::chrono::milliseconds span);

}  // namespace warpkiln::detail
