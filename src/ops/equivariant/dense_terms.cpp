#include "ops/equivariant/dense_terms.hpp"

#include <algorithm>

namespace warpkiln::detail::dense {
namespace {

using Group = std::vector<std::size_t>;

/// Neighbouring segments that have the same matrices, as the components of an irrep do.
std::vector<Group> groups_of(const std::vector<polynomial::Segment>& segments, const std::vector<Terms>& terms) {
  std::vector<Group> groups;
  const auto same_matrix = [](const auto& one, const auto& other) { return one.first == other.first; };
  for (std::size_t index = 0; index < segments.size(); ++index) {
    if (terms[index].empty()) continue;
    const std::size_t last = groups.empty() ? index : groups.back().back();
    const bool joins = last != index && groups.back().size() < kMostComponents &&
                       segments[last].size == segments[index].size &&
                       std::ranges::equal(terms[last], terms[index], same_matrix);
    (joins ? groups.back() : groups.emplace_back()).push_back(index);
  }
  return groups;
}

}  // namespace

std::optional<Params> row_weights_tables(const std::vector<polynomial::Segment>& segments,
                                         const std::vector<Terms>& terms) {
  const std::vector<Group> groups = groups_of(segments, terms);
  std::size_t members = 0;
  for (const Group& group : groups) members = std::max(members, group.size());
  Strings tile_rows;
  Strings term_rows;
  Strings path_rows;
  std::int64_t widest = 0;
  for (const Group& group : groups) {
    const std::size_t first_term = term_rows.size();
    for (const auto& term : terms[group.front()]) {
      term_rows.push_back(fmt::format("{},{},{}", term.first, path_rows.size(), path_rows.size() + group.size()));
      for (const std::size_t member : group) {
        const std::vector<TermPath>& paths = terms[member].at(term.first);
        if (paths.size() != 1) return std::nullopt;
        path_rows.push_back(paths.front().text());
      }
    }
    for (const std::size_t member : group) {
      const auto& [offset, size, stride] = segments[member];
      tile_rows.push_back(fmt::format("{},{},{},0,{},{}", offset, stride, size, first_term, term_rows.size()));
      widest = std::max(widest, size);
    }
    tile_rows.insert(tile_rows.end(), members - group.size(), "0,0,0,0,0,0");
  }
  if (groups.empty() || !tables_fit(tile_rows.size(), term_rows.size(), path_rows.size())) return std::nullopt;
  return Params{
      {"TABLE", fmt::format("{}/{}/{}/0,1,1", join(tile_rows, ";"), join(term_rows, ";"), join(path_rows, ";"))},
      {"GROUPS", groups.size()},
      {"MEMBERS", members},
      {"WIDEST", widest}};
}

}  // namespace warpkiln::detail::dense
