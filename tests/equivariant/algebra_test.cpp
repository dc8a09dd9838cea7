#include "polynomial/algebra.hpp"

#include <cmath>
#include <numeric>

#include "equivariant/cpu_doubles.hpp"
#include "ops/equivariant/random_polynomial.hpp"
#include "polynomial/descriptor.hpp"
#include "support/catch.hpp"

namespace warpkiln::test {
using namespace detail;
using namespace polynomial;
namespace {

double dot(const Doubles& left, const Doubles& right) {
  REQUIRE(left.size() == right.size());
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

/// Moves each input along a random direction, and compares the change of the outputs with what the derivative says.
void check_against_differences(const Polynomial& function, const Polynomial& gradient) {
  constexpr double kStep = 1e-5;
  constexpr std::int64_t kRows = 7;
  DoublesRun backward(gradient, kRows);
  const std::vector<Doubles> gradients = backward.outputs();
  for (std::size_t input = 0; input < function.inputs.size(); ++input) {
    const Doubles direction = random_doubles(backward.inputs[input].size(), 99);
    const auto loss_at = [&](double step) {
      DoublesRun forward(function, kRows);
      for (std::size_t at = 0; at < direction.size(); ++at) forward.inputs[input][at] += step * direction[at];
      double loss = 0;
      std::size_t seed = function.inputs.size();
      for (const Doubles& output : forward.outputs()) loss += dot(output, backward.inputs[seed++]);
      return loss;
    };
    CAPTURE(function.inputs[input].name);
    const double slope = dot(gradients[input], direction);
    CHECK(std::abs(slope) > 1e-4);
    CHECK(slope == Approx((loss_at(kStep) - loss_at(-kStep)) / (2 * kStep)).epsilon(1e-7).margin(1e-7));
  }
}

Polynomial scalars(const std::string& products) {
  return parse_descriptor(
      R"({"format": 1, "inputs": [{"name": "x", "segments": [1, 1]}, {"name": "y", "segments": [1]}],
      "outputs": [{"name": "out", "segments": [1]}], "products": [)" +
      products + "]}");
}

}  // namespace

TEST_CASE("derivatives to the third order agree with finite differences") {
  const PolynomialSketch sketch = GENERATE(
      PolynomialSketch{"out[u] += x[u] x[u] x[u] y[]; out[u] += y[]; total[] += x[u] x[u]; total[] += 1", {{3}, {9}}},
      PolynomialSketch{"out[w] += x[u] y[v] w[uvw]", {{2, 3, 4}}, "w:shared", {}, "x out"},
      PolynomialSketch{"out[vu] += x[u] x[v] w[uv]", {{2, 2}, {3, 1}}},
      PolynomialSketch{"out[u] += x[u] y[] w[u]", {{4}}, "x:from out:to", {{"from"}, {"to"}}});
  Polynomial function = random_polynomial(sketch, 1);
  for (int order = 1; order <= 3; ++order) {
    CAPTURE(sketch.formulas, order);
    Polynomial gradient = derivative(function);
    check_against_differences(function, gradient);
    function = std::move(gradient);
  }
}

TEST_CASE("a derivative has the gradients that were asked for, and gives a taken name a number") {
  const Polynomial first =
      derivative(scalars(R"({"formula": "out[] += x[] y[]", "paths": [[1, 0, 0, 0]]})"), {"out"}, {"x"});
  CHECK(names_of(first.inputs) == Strings{"x", "y", "grad_out"});
  CHECK(names_of(first.outputs) == Strings{"grad_x"});
  const Polynomial third = derivative(derivative(first), {"grad_x", "grad_y"}, {"y"});
  CHECK(names_of(third.inputs) == Strings{"x", "y", "grad_out", "grad_grad_x", "grad_grad_x_2", "grad_grad_y"});
  CHECK_THAT(error_of([&] { derivative(first, {"out"}, {"x"}); }), has("unknown output 'out'"));
}

TEST_CASE("merging adds equal paths in any order of factors, and drops those that cancel") {
  const Polynomial sum = merged(scalars(R"(
      {"formula": "out[] += x[] y[] x[]", "paths": [[0.5, 0, 1, 0, 0], [0.1, 0, 1, 0, 1], [0.2, 0, 1, 0, 1]]},
      {"formula": "out[] += y[] x[] x[]", "paths": [[2, 0, 0, 0, 1], [-0.3, 0, 0, 1, 1], [1e-30, 0, 0, 0, 0]]},
      {"formula": "out[] += y[]", "paths": [[0, 0, 0]]})"));
  REQUIRE(sum.products.size() == 1);
  CHECK_THAT(format_descriptor(sum), has(R"x("out[] += x[] x[] y[]","paths":[[2.5,0,0,1,0],[1e-30,0,0,0,0]])x"));
}

TEST_CASE("merging keeps the values, and a missing input counts as zero") {
  const Polynomial whole = random_polynomial({"a[uv] += x[u] x[v] y[]; a[uv] += x[v] x[u]; b[u] += x[u]", {{2, 2}}}, 3);
  DoublesRun run(whole, 3);
  std::ranges::fill(run.inputs[1], 0);
  const Doubles expected = run.outputs().front();
  const std::vector<Doubles> results = DoublesRun(restricted(merged(whole), {"x", "a"}), 3).outputs();
  REQUIRE(results.size() == 1);
  for (std::size_t at = 0; at < expected.size(); ++at)
    CHECK(results[0].at(at) == Approx(expected[at]).margin(1e-14).epsilon(0));
}

TEST_CASE("a polynomial that is built in code is validated by place") {
  Polynomial broken = random_polynomial({"out[u] += x[u]", {{2}, {3}}}, 1);
  broken.products[1].paths[4].segments[1] = 0;
  CHECK_THAT(error_of([&] { validate(broken); }), has("products[1].paths[4]: segment 0 of x has 2 elements"));
}

}  // namespace warpkiln::test
