#include "plan/packed_rows.hpp"

#include <algorithm>
#include <bit>
#include <vector>

namespace warpkiln::detail {

void unpack_rows(std::span<double> elements, std::int64_t width) {
  constexpr std::size_t kQuarter = kPackedGroup / 4;
  std::vector<double> stored(static_cast<std::size_t>(width));
  for (; !elements.empty(); elements = elements.subspan(stored.size())) {
    std::ranges::copy(elements.first(stored.size()), stored.begin());
    for (std::size_t first = 0; first < stored.size(); first += kPackedGroup) {
      const auto hosts = std::span(stored).subspan(first / 4 * 3, 3 * kQuarter);
      std::ranges::copy(hosts, &elements[first]);
      for (std::size_t column = 0; column < kQuarter; ++column) {
        std::uint32_t bits = 0;
        for (std::size_t byte = 0; byte < 3; ++byte)
          bits = bits >> 8 | std::bit_cast<std::uint32_t>(static_cast<float>(hosts[byte * kQuarter + column])) << 24;
        elements[first + hosts.size() + column] = std::bit_cast<float>(bits);
      }
    }
  }
}

}  // namespace warpkiln::detail
