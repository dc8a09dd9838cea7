#include "polynomial/descriptor.hpp"

#include "equivariant/cpu_doubles.hpp"
#include "ops/library.hpp"
#include "support/catch.hpp"
#include "support/samples.hpp"

namespace warpkiln::test {
using namespace detail;
using namespace polynomial;
namespace {

std::string sample() { return read_file(samples_dir() / "descriptor.json"); }

std::string edited(std::string text, const std::string& from, const std::string& to) {
  REQUIRE(text.find(from) != std::string::npos);
  return text.replace(text.find(from), from.size(), to);
}

void make_op(const std::string& descriptor) {
  const auto op = Registry(op_library()).op("segmented_polynomial");
  op->check(Problem::make(op, {{"polynomial", descriptor}}).statics);
}

}  // namespace

TEST_CASE("a version 1 descriptor means what it did") {
  DoublesRun run(parse_descriptor(sample()), 1);
  REQUIRE(names_of(run.polynomial.inputs) == Strings{"x", "y", "w", "grad_out"});
  REQUIRE(names_of(run.polynomial.outputs) == Strings{"grad_x", "grad_w"});
  CHECK(run.polynomial.indices[0].order == Index::Order::permuted);
  run.indices = {{0}, {0}};
  std::ranges::copy(Doubles{1, 2, 3, 4, 5, 6, 7, 8}, run.inputs[0].begin());
  run.inputs[1] = {2, 10};
  run.inputs[2] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  std::ranges::copy(Doubles{1, 2, 3, 4, 5}, run.inputs[3].begin());
  std::vector<Doubles> results = run.outputs();
  results[0].resize(8);
  CHECK(results[0] == Doubles{1, 4, 6 + 2 * 7, -20 * 3 * 3, 8 + 2 * 9, -20 * 4 * 4, 10 + 2 * 11, -20 * 5 * 5});
  CHECK(results[1] == Doubles{1, 4, -20 * 4 * 3, -20 * 6 * 4, -20 * 8 * 5, 3, 6, 5, 10, 7, 14});
}

TEST_CASE("a descriptor that is written reads back bit for bit, and has one spelling") {
  const auto op = Registry(op_library()).op("segmented_polynomial");
  std::vector<OpCase> cases = op->cases();
  cases.push_back({op->schema().complete({})});
  for (const OpCase& each : cases) {
    const std::string& text = text_of(each.params, "polynomial");
    CHECK(format_descriptor(parse_descriptor(text)) == text);
  }
  Polynomial polynomial = parse_descriptor(sample());
  for (const double coefficient : {0.1 + 0.2, -1.0 / 3, 4.9e-324, 3e38}) {
    polynomial.products[0].paths[0].coefficient = coefficient;
    CHECK(parse_descriptor(format_descriptor(polynomial)).products[0].paths[0].coefficient == coefficient);
  }
  CHECK(op->schema().complete({{"polynomial", sample()}}) ==
        op->schema().complete({{"polynomial", "// Spelt out.\n" + format_descriptor(parse_descriptor(sample()))}}));
}

TEST_CASE("extents follow from the segments, or else must be given") {
  const std::string text =
      R"({"format": 1, "inputs": [{"name": "a", "segments": [6, 1]}, {"name": "b", "segments": [12, 4]}],
      "outputs": [{"name": "c", "segments": [8, 4]}],
      "products": [{"formula": "c[uw] += a[uv] b[vw]", "extents": {"u": 2}, "paths": [[1, 0, 0, 0]]},
                   {"formula": "c[uw] += a[uv] b[vw]", "paths": [[1, 1, 1, 1]]}]})";
  const Polynomial polynomial = parse_descriptor(text);
  CHECK(polynomial.products.at(0).extents == std::array<std::int64_t, 3>{2, 3, 4});
  CHECK(polynomial.products.at(1).extents == std::array<std::int64_t, 3>{1, 1, 4});
  CHECK_THAT(error_of([&] { parse_descriptor(edited(text, R"("extents": {"u": 2},)", "")); }),
             has("products[0].paths[0]: no segment's size gives the extent of u"));
}

TEST_CASE("a malformed descriptor is refused by place and cause") {
  const std::vector<std::array<std::string, 3>> faults{
      {"[-2, 1, 2, 1, 1]", "[-2, 1, 3, 1, 1]", "products[0].paths[1]: x has 3 segments, but this asks for segment 3"},
      {"[-2, 1, 2, 1, 1]", "[-2, 1, 0, 1, 1]",
       "products[0].paths[1]: segment 0 of x has 2 elements, but x[u] has u = 3"},
      {"[-2, 1, 2, 1, 1]", "[-2, 1, 2, 1]", "products[0].paths[1]: it has 4 numbers, but needs 5"},
      {"[-2, 1, 2, 1, 1]", "[-2, 1, -1, 1, 1]", "products[0].paths[1][2]: it is -1"},
      {"[-2, 1, 2, 1, 1]", "[-2, 1, 1.5, 1, 1]", "products[0].paths[1][2]: expected a whole number"},
      {"[-2, 1, 2, 1, 1]", "[1e39, 1, 2, 1, 1]", "products[0].paths[1]: the coefficient is 1e+39"},
      {"[-2, 1, 2, 1, 1]", "7", "products[0].paths[1]: expected a list"},
      {"x[u] y[]", "x[] y[]", "products[0].paths[0]: segment 0 of x has 2 elements, but x[] is a scalar"},
      {"x[u] y[]", "x[u] z[]", "products[0].formula: unknown input 'z'"},
      {"x[u] y[]", "x[u] * y[]", "products[0].formula: cannot read it from '* y[] w[u]' on"},
      {"out[u] +=", "out[u] =", "products[0].formula: cannot read it"},
      {"w[uv]", "w[uu]", "products[1].formula: w has the modes 'uu'"},
      {"w[uv]", "w[uk]", "products[1].formula: w has the modes 'uk'"},
      {R"("v": 2)", R"("v": 0)", "products[1].extents: the extent of v is 0"},
      {R"("v": 2)", R"("w": 2)", "products[1].extents: the extent of w is 2, but no factor has that mode"},
      {"[2, 3, 6]", "[2, 0, 6]", "inputs[2]: segments[1] has the count 1 and the size 0"},
      {"[2, 3, 6]", "[]", "inputs[2]: w has no segments"},
      {R"("f64")", R"("i32")", "inputs[2]: w is i32"},
      {R"("name": "y")", R"("name": "x")", "inputs[1]: the name 'x' is taken"},
      {R"("name": "y")", R"("name": "senders_order")", "inputs[1]: the name 'senders_order' is taken"},
      {R"("name": "y")", R"("name": "y; z")", "inputs[1]: 'y; z' is no name"},
      {R"("batch": "senders")", R"("batch": "sender")", "inputs[0].batch: unknown index 'sender'; did you mean"},
      {R"(["batched"])", R"(["batched", "shared"])", "inputs[0]: x uses senders on batch axis 1"},
      {R"("axis": 0)", R"("axis": 1)", "indices[1]: receivers is on batch axis 1"},
      {R"("sorted")", R"("sortd")", "indices[1].order: unknown order 'sortd'; did you mean 'sorted'"},
      {R"(["x", "w"])", R"(["x", "out"])", "derivatives[0]: unknown input 'out'"},
      {R"(["x", "w"])", "[]", "derivatives[0].by: it is empty"},
      {R"("interleaved")", R"("interleave")", "inputs[0].segments[1]: unknown field 'interleave'"},
      {R"("format": 1)", R"("format": 2)", "upgrade Warpkiln"},
      {R"("batch": "senders")", R"("batch": "shared")", "no operand's \"batch\" names the index senders"},
      {R"("inputs": [)", R"("inputs": [{"name": "rows", "segments": [1]},)", "'rows' means something else to the op"},
  };
  for (const auto& fault : faults) {
    CAPTURE(fault[1]);
    const std::string text = edited(sample(), fault[0], fault[1]);
    CHECK_THAT(error_of([&] { make_op(text); }), has(fault[2]));
  }
  CHECK_THAT(
      error_of([] {
        make_op(
            R"({"format": 1, "inputs": [], "outputs": [{"name": "o", "segments": [1], "batch": "shared"}], "products": []})");
      }),
      has("no tensor would say how long batch axis 0 is"));
}

}  // namespace warpkiln::test
