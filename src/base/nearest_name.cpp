#include "base/nearest_name.hpp"

#include <algorithm>
#include <numeric>

namespace warpkiln::detail {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string> nearest_name(std::string_view name, const Strings& known) {
  const std::string given = lower_case(name.substr(0, 200));
  std::optional<std::string> nearest;
  std::size_t least = std::max<std::size_t>(2, given.size() / 2) + 1;
  for (const std::string& candidate : known) {
    if (candidate.size() >= given.size() + least) continue;
    const std::size_t distance = edit_distance(given, lower_case(candidate));
    if (distance < least && distance < std::max(given.size(), candidate.size())) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace warpkiln::detail
