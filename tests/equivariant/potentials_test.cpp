// What needs no GPU of the ops of potentials: their references on known cases, their refusals, and their plans.
#include <cmath>
#include <numeric>

#include "ops/library.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

using Numbers = std::map<std::string, std::vector<double>>;

/// All rows of every output.
ReferenceOutputs whole_reference(const std::string& name, const std::string& words, const Numbers& given) {
  const auto op = Registry(op_library()).op(name);
  SizeValues sizes;
  const Problem problem = Problem::make(op, parse_params(split(words, ' ')), &sizes);
  const Params params = problem.params(sizes);
  ReferenceInputs inputs;
  ReferenceRows rows;
  for (const TensorSpec& spec : op->tensors(params)) {
    if (!spec.present(params)) continue;
    if (spec.role == Role::in) {
      inputs[spec.name] = [&values = given.at(spec.name)](auto at) { return values.at(static_cast<std::size_t>(at)); };
      continue;
    }
    SizeValues& all = rows.by_output[spec.name] = SizeValues(static_cast<std::size_t>(spec.extents(params).front()));
    std::iota(all.begin(), all.end(), 0);
  }
  return op->reference(params, inputs, rows);
}

Strings planned_kernels(const std::string& name, const std::string& words) {
  const TuningBook book({shipped_tuning()});
  SizeValues sizes;
  const Problem problem = Problem::make(Registry(op_library()).op(name), parse_params(split(words, ' ')), &sizes);
  Strings names;
  for (const Step& step : typical_plan(problem, sizes, {{90}, book}).steps) names.push_back(step.recipe.label.name);
  return names;
}

}  // namespace

TEST_CASE("an atom in a cubic lattice has its own images as neighbours, and a list that lacks room is empty") {
  const auto status = [](const std::string& words, const std::vector<double>& periodic) {
    const Numbers lattice{{"positions", {7.3, -2, 0}}, {"cell", {1, 0, 0, 5, 1, 0, 0, 0, 1}}, {"periodic", periodic}};
    return whole_reference("neighbour_list", "atoms=1 " + words, lattice).at("status");
  };
  CHECK(status("edges=18 cutoff=1.1", {1, 1, 1}) == std::vector<double>{6, 0});
  CHECK(status("edges=18 cutoff=1.1 skin=0.4", {1, 1, 1}) == std::vector<double>{18, 0});
  CHECK(status("edges=18 cutoff=1.5", {1, 1, 0}) == std::vector<double>{8, 0});
  CHECK(status("edges=17 cutoff=1.5", {1, 1, 1}) == std::vector<double>{18, 1});
  CHECK(status("edges=18 cutoff=50", {1, 1, 1}) == std::vector<double>{0, 2});
}

TEST_CASE("a convolution's forces are those of its radial function and its harmonics") {
  // One edge of length 2 along y, with the weight 3 + 5 t, where t = length / 2 - 1. Its energy is √3 weight y /
  // length.
  const Numbers edge{
      {"x", {1, 1}},     {"vectors", {0, 2, 0}},          {"senders", {1}}, {"ends", {1, 1}}, {"intervals", {0, 4}},
      {"table", {3, 5}}, {"grad_out", {1, 1, 0, 0, 0, 0}}};
  const std::string words = "x_irreps=0e harmonics=0e+1o out_irreps=1o terms=2 atoms=2 edges=1 pairs=1 pieces=1";
  const double root = std::sqrt(3.0);
  CHECK(std::abs(whole_reference("edge_convolution", words, edge).at("out").at(1) - 3 * root) < 1e-14);
  const std::vector<double> forces = whole_reference("edge_convolution_forces", words, edge).at("forces");
  const std::vector<double> right{-1.5 * root, -2.5 * root, 0, 1.5 * root, 2.5 * root, 0};
  for (std::size_t at = 0; at < right.size(); ++at) CHECK(std::abs(forces.at(at) - right[at]) < 1e-14);
}

TEST_CASE("the ops and the networks of potentials name what they cannot take") {
  const auto refusal = [](const char* op, const char* words) { return error_of([&] { planned_kernels(op, words); }); };
  CHECK_THAT(refusal("neighbour_list", "cutoff=0"), has("a cutoff above 0"));
  CHECK_THAT(refusal("edge_convolution", "harmonics=0e+2e"), has("each degree once"));
  CHECK_THAT(refusal("edge_convolution", "x_irreps=8x2e harmonics=0e+1e+2e out_irreps=1e+2e+3e"),
             has("signs=e3nn_0_4"));
  CHECK_THAT(error_of([] { Network::builtin("mace_step", {{"blocks", "plain"}}); }), has("make them agree"));
  CHECK_THAT(error_of([] { Network::builtin("nequip_step", {{"features", "8x0e,8x1e+8x1e"}}); }), has("one entry"));
}

TEST_CASE("dense products run on the matrix cores, and other outputs of the same call as generated code") {
  const std::string narrow = "paths=full a_irreps=32x0e+32x1o b_irreps=0e+1o shared_weight=1 ";
  CHECK(planned_kernels("tensor_product", narrow + "dtype=f32") == Strings{"narrow_product"});
  CHECK(planned_kernels("tensor_product", narrow + "dtype=f64") == Strings{"dense_product"});
  CHECK(planned_kernels("tensor_product", "paths=full dtype=f32") == Strings{"polynomial"});
  const Strings backward = planned_kernels("tensor_product_backward", narrow + "dtype=f32 wants_b=0");
  CHECK(backward.front() == "narrow_product");
  CHECK(std::ranges::count(backward, "polynomial") > 0);
  // The code for the gradient by the harmonics has the products that the gradient by the features needs.
  CHECK(std::ranges::count(planned_kernels("tensor_product_backward", narrow + "dtype=f32"), "narrow_product") == 0);
  const std::string few_elements = "paths=full b_irreps=10x0e shared_weight=1 dtype=f32";
  CHECK(std::ranges::count(planned_kernels("tensor_product_backward", few_elements), "b_gradient") == 1);
}

TEST_CASE("a product with a vector of elements orders its rows by that vector, in the gradient by the features too") {
  const std::string words = "paths=full b_irreps=89x0e shared_weight=1 dtype=f32 ";
  const Strings ordered{"nonzero_spans", "order_rows", "dense_product", "row_weights_product"};
  CHECK(planned_kernels("tensor_product", words) == ordered);
  CHECK(planned_kernels("tensor_product_backward", words + "wants_b=0 wants_weight=0") == ordered);
  CHECK(planned_kernels("tensor_product_backward", words + "wants_a=0 wants_b=0") ==
        Strings{"nonzero_spans", "outer_product", "dense_outer_product", "sum_copies"});
  CHECK(planned_kernels("tensor_product_backward", words + "wants_a=0 wants_weight=0") ==
        Strings{"b_gradient", "sum_copies"});
}

}  // namespace warpkiln::test
