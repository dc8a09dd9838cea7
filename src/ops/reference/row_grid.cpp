#include "ops/reference/row_grid.hpp"

#include <algorithm>
#include <random>
#include <set>
#include <utility>

namespace warpkiln::detail::reference {
namespace {

Indices sample_axis(std::int64_t extent, std::int64_t most, std::size_t seed) {
  if (extent <= most) return run_of(extent);
  std::set<std::int64_t> indices;
  for (std::int64_t index = 0; index < (most + 3) / 4; ++index) indices.insert({index, extent - 1 - index});
  std::mt19937_64 random(seed);
  while (std::ssize(indices) < most)
    indices.insert(static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(extent)));
  return {indices.begin(), indices.end()};
}

}  // namespace

Indices row_extents(const TensorSpec& spec, const Params& params) {
  const Indices all = spec.extents(params);
  Indices extents;
  for (const std::size_t axis : spec.numbering_axes()) extents.push_back(all[axis]);
  return extents;
}

Grid whole_grid(const Indices& extents) {
  Grid grid;
  for (const std::int64_t extent : extents) grid.push_back(run_of(extent));
  return grid;
}

Grid sampled_grid(const Indices& extents, std::int64_t most) {
  Indices counts = extents;
  for (std::int64_t& count : counts) count = std::min(count, most);
  while (product_of(counts) > most) {
    std::int64_t& largest = *std::ranges::max_element(counts);
    largest -= 1 + largest / 16;
  }
  Grid grid;
  for (std::size_t axis = 0; axis < extents.size(); ++axis)
    grid.push_back(sample_axis(extents[axis], counts[axis], axis));
  return grid;
}

Grid grid_around(const Indices& extents, const Indices& rows) {
  Grid grid(extents.size());
  for (std::int64_t rest : rows) {
    for (std::size_t axis = extents.size(); axis-- > 0; rest /= extents[axis])
      grid[axis].push_back(rest % extents[axis]);
  }
  for (Indices& indices : grid) {
    std::ranges::sort(indices);
    indices.erase(std::unique(indices.begin(), indices.end()), indices.end());
  }
  return grid;
}

Indices rows_of(const Grid& grid, const Indices& extents) {
  Indices rows{0};
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    for (const std::int64_t outer : std::exchange(rows, {})) {
      for (const std::int64_t index : grid[axis]) rows.push_back(outer * extents[axis] + index);
    }
  }
  return rows;
}

Picks picks_of(const TensorSpec& spec, const Grid& grid) {
  Picks picks;
  for (const std::size_t axis : spec.numbering_axes()) picks.emplace_back(static_cast<int>(axis), grid[picks.size()]);
  if (spec.channel_axis < std::ssize(spec.shape)) picks.emplace_back(spec.channel_axis);
  return picks;
}

std::vector<double> take_rows(const Array& values, const Grid& grid, const Indices& extents, const Indices& rows) {
  const Indices held = rows_of(grid, extents);
  std::vector<double> taken;
  for (const std::int64_t row : rows) {
    const std::int64_t width = values.size() / std::ssize(held);
    const double* first = values.values() + (std::ranges::lower_bound(held, row) - held.begin()) * width;
    taken.insert(taken.end(), first, first + width);
  }
  return taken;
}

}  // namespace warpkiln::detail::reference
