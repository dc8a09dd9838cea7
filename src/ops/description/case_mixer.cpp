#include "ops/description/case_mixer.hpp"

#include <array>
#include <random>

namespace warpkiln::detail {
namespace {

using Choices = std::vector<std::size_t>;

/// How often each part, and each pair of parts, has been taken.
class Coverage {
 public:
  /// Lower is better. Parts are spread evenly before pairs are.
  std::size_t staleness(const Choices& choices) {
    std::size_t total = 0;
    visit(choices,
          [&](const std::size_t& uses, bool single) { total += single ? 8 * uses : std::min<std::size_t>(uses, 1); });
    return total;
  }
  void take(const Choices& choices) {
    visit(choices, [](std::size_t& uses, bool /*single*/) { ++uses; });
  }

 private:
  template <class Visitor>
  void visit(const Choices& choices, const Visitor& visitor) {
    for (std::size_t first = 0; first < choices.size(); ++first) {
      for (std::size_t second = first; second < choices.size(); ++second) {
        visitor(uses_[{first, choices[first], second, choices[second]}], first == second);
      }
    }
  }

  std::map<std::array<std::size_t, 4>, std::size_t> uses_;
};

/// Starts at random, then takes the freshest part of each factor in turn.
Choices next_choices(const std::vector<Factor>& factors, Coverage& coverage, std::mt19937& random) {
  Choices best;
  for (const Factor& factor : factors) best.push_back(random() % factor.size());
  for (std::size_t turn = 0; turn < 2 * factors.size(); ++turn) {
    const std::size_t factor = turn % factors.size();
    Choices trial = best;
    for (trial[factor] = 0; trial[factor] < factors[factor].size(); ++trial[factor]) {
      if (coverage.staleness(trial) < coverage.staleness(best)) best = trial;
    }
  }
  return best;
}

}  // namespace

CasePart::CasePart(const std::string& words, std::map<std::string, OpCase::Layout> layouts)
    : part{parse_params(split(words, ' ')), std::move(layouts)} {}

std::vector<OpCase> mix_cases(std::size_t count, const std::vector<Factor>& factors) {
  std::mt19937 random(static_cast<unsigned>(count));
  Coverage coverage;
  std::vector<OpCase> cases(count);
  for (OpCase& each : cases) {
    const Choices choices = next_choices(factors, coverage, random);
    coverage.take(choices);
    for (std::size_t factor = factors.size(); factor-- > 0;) {
      const OpCase& part = factors[factor][choices[factor]].part;
      each.params.insert(part.params.begin(), part.params.end());
      each.layouts.insert(part.layouts.begin(), part.layouts.end());
    }
  }
  return cases;
}

void append(std::vector<OpCase>& cases, const std::vector<OpCase>& more) {
  cases.insert(cases.end(), more.begin(), more.end());
}

std::vector<OpCase> listed_cases(const Factor& parts) {
  std::vector<OpCase> cases;
  for (const CasePart& each : parts) cases.push_back(each.part);
  return cases;
}

Factor half_modes() {
  return {"backend=hopper dtype=bf16", "backend=portable dtype=bf16", "backend=hopper dtype=f16",
          "backend=portable dtype=f16"};
}

Factor all_modes() {
  Factor modes = half_modes();
  modes.insert(modes.end(), {"backend=hopper dtype=f32 precision=tf32", "backend=portable dtype=f32 precision=tf32",
                             "backend=hopper dtype=f32 precision=tf32x3", "backend=portable dtype=f32 precision=tf32x3",
                             "backend=portable dtype=f32 precision=ieee"});
  return modes;
}

Factor on_or_off(const std::string& flag) { return {{flag + "=true", {}}, {flag + "=false", {}}}; }

Factor weight_dtypes() { return {"", "weight_dtype=f32"}; }

Factor masks() { return {"has_mask=false", "", "mask_dtype=bool", "mask_dtype=f32", "mask_dtype=i64"}; }

std::vector<OpCase> large_cases(const std::string& usual, const std::string& huge, const std::string& huger) {
  return listed_cases({{"backend=hopper " + usual, {}},
                       {"backend=portable " + usual, {}},
                       {"backend=hopper " + huge, {}},
                       {"backend=portable " + huger, {}}});
}

OpCase::Layout padded() { return {.offset = 16, .padding = 24}; }

OpCase::Layout unaligned() { return {.offset = 1, .padding = 3}; }

OpCase::Layout reversed() { return {.reversed = true}; }

OpCase::Layout ordered(std::vector<std::size_t> axes) { return {.order = std::move(axes)}; }

OpCase::Layout broadcast(std::vector<std::size_t> axes) { return {.broadcast = std::move(axes)}; }

OpCase::Layout shifted() { return {.offset = 1}; }

}  // namespace warpkiln::detail
