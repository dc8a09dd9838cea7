#include "plan/brief_params.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/hash.hpp"

namespace warpkiln::detail {

Params brief_params(const Schema& schema, Params params) {
  constexpr std::size_t kLongest = 100;
  constexpr std::size_t kShown = 24;
  const auto is_plain = [](char c) {
    return is_word(c) || std::string_view("+-.,:/").find(c) != std::string_view::npos;
  };
  for (const ParamSpec& spec : schema.statics) {
    const auto found = params.find(spec.name);
    if (spec.kind != ParamSpec::Kind::text || found == params.end()) continue;
    const std::string_view text = found->second.text();
    const auto plain = static_cast<std::size_t>(std::ranges::find_if_not(text, is_plain) - text.begin());
    if (plain == text.size() && plain <= kLongest) continue;
    found->second = fmt::format("{}...#{:08x}", text.substr(0, std::min(plain, kShown)), checksum(text) >> 32);
  }
  return params;
}

}  // namespace warpkiln::detail
