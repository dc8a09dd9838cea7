#include "ops/msa/slabs.hpp"

#include "base/fail.hpp"

namespace warpkiln::detail {
namespace {

constexpr int kSlabs = 8;
constexpr std::int64_t kMostWholeBytes = std::int64_t{1} << 30;

}  // namespace

std::string stays_whole(const std::string& elements) {
  return fmt::format("B != 1 || ({}) * sizeof(dtype) <= {}", elements, kMostWholeBytes);
}

std::vector<Slab> slabs_of(const PlanBuilder& builder, const std::string& axis) {
  if (builder.variant("whole")) return {{"0", axis}};
  const std::string step = fmt::format("(B == 1 ? ceil_div({0}, {1}) : {0})", axis, kSlabs);
  std::vector<Slab> slabs;
  slabs.reserve(kSlabs);
  for (int index = 0; index < kSlabs; ++index) {
    const std::string first = fmt::format("min({} * {}, {})", index, step, axis);
    slabs.push_back({first, fmt::format("min({}, {} - {})", step, axis, first)});
  }
  return slabs;
}

}  // namespace warpkiln::detail
