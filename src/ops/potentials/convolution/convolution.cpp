#include "convolution/convolution.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.hpp"
#include "polynomial/instructions.hpp"

namespace warpkiln::detail::convolution {
namespace {

using namespace polynomial;

constexpr std::int64_t kMostRowWidth = 1 << 20;

std::size_t first_of_degree(int degree) { return static_cast<std::size_t>(degree) * static_cast<std::size_t>(degree); }

/// Where each entry starts, and then the width.
std::vector<std::int64_t> offsets_of(const Irreps& irreps) {
  std::vector<std::int64_t> offsets{0};
  for (const auto& [copies, irrep] : irreps) offsets.push_back(offsets.back() + copies * irrep.components());
  if (offsets.back() > kMostRowWidth) reject("a row has over {} numbers; split the convolution", kMostRowWidth);
  return offsets;
}

int degree_of(const Irreps& harmonics) {
  int degree = -1;
  for (const auto& [copies, irrep] : harmonics) {
    if (copies == 1 && irrep.degree == ++degree && degree <= Convolution::kMostDegree) continue;
    reject("the harmonics are {}, but must have each degree once, from 0 up to at most {}, as in 0e+1o+2e",
           format_irreps(harmonics), Convolution::kMostDegree);
  }
  return degree;
}

}  // namespace

std::string Convolution::describe(std::string_view x, std::string_view harmonics, std::string_view kept,
                                  std::string_view signs) {
  return fmt::format("{};{};{};{}", x, harmonics, kept, signs);
}

Convolution::Convolution(std::string_view text) {
  const Strings fields = split(text, ';');
  if (fields.size() != 4) reject("a convolution needs three lists of irreps and the signs");
  const Wiring wiring =
      wire(parse_irreps(fields[0]), parse_irreps(fields[1]), parse_irreps(fields[2]), "channelwise", Layout::ir_mul);
  degree = degree_of(wiring.b);
  if (wiring.instructions.empty()) reject("no path leads from x and the harmonics to out_irreps; check their parities");
  if (std::ranges::count(wiring.a, 0, &IrrepCopies::multiplicity) > 0) reject("an entry of x has no copies; remove it");

  std::vector<std::pair<std::size_t, std::int64_t>> places;  // Each path's entry of `out`, and its first channel there.
  for (const auto& [copies, irrep] : wiring.out) {
    if (out.empty() || out.back().irrep != irrep) out.push_back({0, irrep});
    places.emplace_back(out.size() - 1, out.back().multiplicity);
    out.back().multiplicity += copies;
  }
  const auto x_offsets = offsets_of(wiring.a);
  const auto out_offsets = offsets_of(out);
  x_width = x_offsets.back();
  out_width = out_offsets.back();
  for (const Instruction& each : wiring.instructions) {
    const auto [channels, from] = wiring.a[each.a];
    const auto [entry, first_channel] = places[each.out];
    const Irrep to = out[entry].irrep;
    const int harmonic = wiring.b[each.b].irrep.degree;
    paths.push_back({{x_offsets[each.a], channels, from.components()},
                     {out_offsets[entry] + first_channel, out[entry].multiplicity, to.components()},
                     first_of_degree(harmonic),
                     weights,
                     clebsch_gordan(from.degree, harmonic, to.degree, to.components(),
                                    fields[3] == "e3nn_0_4" ? Signs::e3nn_0_4 : Signs::e3nn_0_5)});
    weights += channels;
  }
}

std::vector<Convolution::Part> Convolution::parts(std::int64_t held, std::int64_t terms) const {
  std::map<std::int64_t, Part> by_entry;
  for (const Path& path : paths) by_entry[path.x.offset].push_back(&path);
  std::vector<Part> all;
  for (const auto& entry : by_entry) {
    std::int64_t room = 0;
    for (const Path* path : entry.second) {
      const std::int64_t needed = terms + path->out.components;
      if (needed > room) {
        all.emplace_back();
        room = held;
      }
      all.back().push_back(path);
      room -= needed;
    }
  }
  return all;
}

std::vector<Coupling> harmonic_recurrence(int degree) {
  std::vector<Coupling> steps;
  for (int lower = 1; lower < degree; ++lower) {
    const std::vector<Coupling> couplings = clebsch_gordan(lower, 1, lower + 1);
    // At the pole, only the middle component of each degree is not zero, and it is the root of their count.
    const auto middle = std::ranges::find_if(couplings, [&](const Coupling& each) {
      return each.first == static_cast<std::size_t>(lower) && each.second == 1;
    });
    const double scale = std::sqrt((2.0 * lower + 3) / (3 * (2.0 * lower + 1))) / middle->value;
    for (const Coupling& each : couplings) {
      steps.push_back({first_of_degree(lower) + each.first, 1 + each.second, first_of_degree(lower + 1) + each.third,
                       scale * each.value});
    }
  }
  return steps;
}

}  // namespace warpkiln::detail::convolution
