#include "polynomial/irreps.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "equivariant/fronts_support.hpp"
#include "polynomial/clebsch_gordan.hpp"
#include "polynomial/instructions.hpp"
#include "support/catch.hpp"

namespace warpkiln::test {
using namespace detail;
using namespace detail::polynomial;

TEST_CASE("irreps have one spelling, however they are typed") {
  CHECK(respell_irreps(" 128x0e + 64 x 1o+2e ") == "128x0e+64x1o+1x2e");
  CHECK(respell_irreps("0y+1y+2y+0x3y") == "1x0e+1x1o+1x2e+0x3o");
  CHECK(respell_irreps("65536x12o") == "65536x12o");
}

TEST_CASE("bad irreps are refused, and the entry is named") {
  const auto complaint = [](const std::string& text) { return error_of([&] { parse_irreps(text); }); };
  for (const std::string entry : {"x", "e", "3x", "x1o", "3x1", "3x1q", "-3x1o", "3x-1o", "1.5x0e", "2x2x1o", "0e,1o",
                                  "0e 1o", "99999999999999999999x0e"}) {
    CHECK_THAT(complaint("0e+" + entry), has("'" + entry + "' is not an irrep") && has("128x0e+128x1o"));
  }
  CHECK_THAT(complaint(" "), has("no irreps"));
  for (const char* text : {"0e+", "+0e", "0e++1o"}) CHECK_THAT(complaint(text), has("no irrep on one side"));
  CHECK_THAT(complaint("13e"), has("the most is 12"));
  CHECK_THAT(complaint("65537x0e"), has("the most is 65536"));
  CHECK_THAT(complaint(join(Strings(kMostIrrepsEntries + 1, "0e"), "+")), has("over 1024 irreps"));
}

TEST_CASE("instructions have one spelling, and may be typed as Python prints them") {
  CHECK(respell_paths(" full ") == "full");
  CHECK(respell_paths("[(0, 1, 2, 'uvu', True, 1.0), (1, 1, 0, \"uuw\", False), (0,0,0,uvw,true,0.50)]") ==
        "(0,1,2,uvu)(1,1,0,uuw,false)(0,0,0,uvw,true,0.5)");
}

TEST_CASE("Clebsch-Gordan coefficients are e3nn's, for every degree") {
  const Signs signs = GENERATE(Signs::e3nn_0_5, Signs::e3nn_0_4);
  const auto rows = fronts_fixture(signs == Signs::e3nn_0_5 ? "e3nn_0_5" : "e3nn_0_4").at("wigner_3j").items();
  for (int first = 0; const JsonField& row : rows) {
    for (int second = 0; const JsonField& expected : row.items()) {
      double sum = 0;
      for (int third = std::abs(first - second); third <= first + second && third < std::ssize(rows); ++third) {
        const auto side = [](int degree) { return 2 * static_cast<std::size_t>(degree) + 1; };
        Values dense(side(first) * side(second) * side(third));
        for (const Coupling& entry : clebsch_gordan(first, second, third, 1, signs)) {
          dense[(entry.first * side(second) + entry.second) * side(third) + entry.third] = entry.value;
        }
        sum += probe(dense, 0);
      }
      CAPTURE(first, second);
      CHECK(std::abs(sum - expected.real()) < 1e-12);
      ++second;
    }
    ++first;
  }
}

TEST_CASE("Clebsch-Gordan coefficients hold no zeros, and equal magnitudes have equal bits") {
  std::set<double> magnitudes{0};
  for (int first = 0; first <= 4; ++first) {
    for (int second = 0; second <= 4; ++second) {
      for (int third = std::abs(first - second); third <= std::min(first + second, 4); ++third) {
        for (const Coupling& entry : clebsch_gordan(first, second, third)) {
          REQUIRE(entry.value != 0);
          magnitudes.insert(std::abs(entry.value));
        }
      }
    }
  }
  const auto are_close = [](double smaller, double larger) { return larger - smaller < 1e-9; };
  CHECK(std::ranges::adjacent_find(magnitudes, are_close) == magnitudes.end());
  for (const Coupling& entry : clebsch_gordan(3, 0, 3, 7)) CHECK(entry.value == 1);
}

}  // namespace warpkiln::test
