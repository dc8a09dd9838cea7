#include "base/durations.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace warpkiln::detail {

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 6> kUnits{
      {{"ms", 1}, {"s", 1e3}, {"m", 6e4}, {"h", 3.6e6}, {"d", 8.64e7}, {"", 1e3}}};
  constexpr double kLongest = 3650 * 8.64e7;
  const auto* unit =
      std::find_if(kUnits.begin(), kUnits.end(), [&](const auto& each) { return text.ends_with(each.first); });
  const double span = parse_real(text.substr(0, text.size() - unit->first.size())).value_or(-1) * unit->second;
  if (!(span >= 0 && span <= kLongest)) return std::nullopt;
  return std::chrono::milliseconds(static_cast<std::int64_t>(span));
}

std::string format_duration(std::chrono::milliseconds span) {
  return span.count() % 1000 == 0 ? fmt::format("{} s", span.count() / 1000) : fmt::format("{} ms", span.count());
}

}  // namespace warpkiln::detail
