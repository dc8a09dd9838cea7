#include <array>
#include <cmath>
#include <numeric>

#include "equivariant/fronts_support.hpp"
#include "support/catch.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

std::string complaint(const std::string& op, const std::string& words) {
  Params params;  // A later word replaces an earlier one.
  for (const std::string& word : split(words, ' ')) {
    for (const auto& [name, value] : parse_params({word})) params[name] = value;
  }
  return error_of([&] { FrontCall(op, params); });
}

}  // namespace

TEST_CASE("the equivariant ops and their two derivatives agree with e3nn and MACE, by reference and on the CPU") {
  constexpr std::array kSuffixes{"", "_backward", "_double_backward"};
  const JsonField fixture = fronts_fixture(GENERATE("e3nn_0_5", "e3nn_0_4"));
  for (const JsonField& example : fixture.at("examples").items()) {
    for (std::size_t order = 0; const JsonField& results : example.at("results").items()) {
      FrontCall call(example.at("op").text() + kSuffixes.at(order++), example.at("params").params());
      for (const JsonField& index : example.members_of("indices")) {
        for (std::size_t at = 0; const JsonField& entry : index.items())
          call.inputs.at(index.key()).at(at++) = entry.real();
      }
      const auto outputs = call.on_cpu();
      CHECK(outputs.size() == results.members().size());
      for (const JsonField& result : results.members()) {
        CAPTURE(result.place());
        const Values reference = call.by_reference(result.key());
        const double size = std::sqrt(std::inner_product(reference.begin(), reference.end(), reference.begin(), 0.0));
        for (double seed = 0; const JsonField& sum : result.items()) {
          CHECK(std::abs(probe(reference, seed) - sum.real()) <= 1e-12 * size);
          CHECK(std::abs(probe(outputs.at(result.key()), seed) - sum.real()) <= 1e-12 * size);
          ++seed;
        }
      }
    }
  }
}

TEST_CASE("a tensor product that cannot be is refused, and the instruction is named") {
  const auto of = [](const std::string& words) {
    return complaint("tensor_product", "a_irreps=4x0e+4x1o b_irreps=2x0e+1o out_irreps=4x0e+3x1o " + words);
  };
  CHECK_THAT(of("a_irreps=4x1"), has("a_irreps") && has("'4x1' is not an irrep"));
  CHECK_THAT(of("paths=chanelwise"), has("paths") && has("channelwise"));
  CHECK_THAT(of("paths=[]"), has("there is no instruction"));
  CHECK_THAT(of("paths=0,0,0,uvu"), has("instruction 0") && has("brackets"));
  CHECK_THAT(of("paths=(0,0,0,uvu)(0,0,0,uvu"), has("instruction 1") && has("brackets"));
  CHECK_THAT(of("paths=(0,0,uvu)"), has("entries of a, b and out"));
  CHECK_THAT(of("paths=(0,-1,0,uvu)"), has("'-1' is not the number of an entry"));
  CHECK_THAT(of("paths=(0,0,0,uvx)"), has("mode 'uvx'") && has("uvuv"));
  CHECK_THAT(of("paths=(0,0,0,uvu,maybe)"), has("has_weight is 'maybe'"));
  CHECK_THAT(of("paths=(0,0,0,uvu,true,-2)"), has("path_weight is '-2'"));
  CHECK_THAT(of("paths=(0,0,0,uvu)(0,0,2,uvu)"), has("instruction 1: out has no entry 2"));
  CHECK_THAT(of("paths=(1,1,1,uvw)"), has("1o times 1o holds no 1o"));
  CHECK_THAT(of("paths=(1,0,1,uvu)"), has("have 4, 2 and 3 copies, but mode uvu needs 4, 2 and 4"));
  CHECK_THAT(of("paths=(0,0,0,uuu)"), has("mode uuu needs 4, 4 and 4"));
  CHECK_THAT(of("paths=(0,0,0,uvw,false)"), has("needs a weight"));
  CHECK_THAT(of("paths=elementwise"), has("as many irreps in a as in b"));
  CHECK_THAT(of("paths=elementwise b_irreps=8x0e layout=ir_mul"), has("equal multiplicities"));
  CHECK_THAT(of("out_irreps=0o"), has("no path"));
  CHECK_THAT(of("a_irreps=0x0e"), has("no path"));
  CHECK_THAT(of("graph=sorted shared_a=1"), has("a cannot be shared"));
  CHECK_THAT(of("paths=full a_irreps=65536x0e b_irreps=65536x0e out_irreps=65536x0e"), has("2147483647"));
}

TEST_CASE("a contraction, a transpose or an indexed linear map that cannot be is refused") {
  CHECK_THAT(complaint("symmetric_contraction", "x_irreps=32x0e+16x1o"), has("32x0e and 16x1o"));
  CHECK_THAT(complaint("symmetric_contraction", "out_irreps=1x0e"), has("one multiplicity"));
  CHECK_THAT(complaint("symmetric_contraction", "degree=4"), has("degree"));
  CHECK_THAT(complaint("symmetric_contraction", "x_irreps=32x0e out_irreps=32x1o"), has("no product"));
  CHECK_THAT(complaint("symmetric_contraction", "x_irreps=12e+12e+12e out_irreps=0e"), has("75 components"));
  CHECK_THAT(complaint("segmented_transpose", "blocks=(4,3)(2)"), has("block 1: give two sides"));
  CHECK_THAT(complaint("segmented_transpose", "blocks=(0,3)"), has("every block is empty"));
  CHECK_THAT(complaint("indexed_linear", "in_channels=0"), has("in_channels"));
}

}  // namespace warpkiln::test
