// Keeps the fuzz targets working between runs of tools/fuzz.sh, with any compiler.
#include <random>

#include "fuzz/fuzz_target.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace warpkiln::test {
namespace {

std::string mutated(std::string text, std::mt19937& random) {
  for (auto edits = 1 + random() % 3; edits > 0 && !text.empty(); --edits) {
    const std::size_t at = random() % text.size();
    const std::size_t length = 1 + random() % 8;
    switch (random() % 4) {
      case 0: text[at] = static_cast<char>(random()); break;
      case 1: text[at] = text[random() % text.size()]; break;
      case 2: text.erase(at, length); break;
      default: text.insert(at, text.substr(random() % text.size(), length));
    }
  }
  return text;
}

}  // namespace

TEST_CASE("each fuzz target takes its seeds, and takes or refuses their mutations") {
  REQUIRE_FALSE(FuzzTarget::all().empty());
  for (const auto& entry : FuzzTarget::all()) {
    const FuzzTarget& target = *entry.second;
    const detail::Strings seeds = target.seeds();
    CAPTURE(entry.first);
    for (const std::string& seed : seeds) CHECK(target.accepts(seed));
    std::mt19937 random(1);
    for (int trial = 0; trial < (full_run() ? 10'000 : 300); ++trial) {
      const std::string input = mutated(seeds.at(random() % seeds.size()), random);
      CAPTURE(trial, input.substr(0, 2000));
      REQUIRE_NOTHROW(target.accepts(input));
    }
  }
}

}  // namespace warpkiln::test
