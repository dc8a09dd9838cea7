// Writes the parts that kernel_templates/potentials/convolve_edges/sweep.cuh runs. The polynomials' generator factors
// and orders their arithmetic.
#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "convolution/convolution.hpp"
#include "polynomial/generator/statements.hpp"
#include "recipe/schema.hpp"
#include "recipe/source_generator.hpp"

namespace warpkiln::detail::convolution {
namespace {

using namespace polynomial;
using Sums = std::vector<std::vector<Monomial>>;

/// A lane's arrays, in the order of the generated functions' parameters.
enum Array : std::size_t { kX, kHarmonics, kWeights, kOutputs, kSlopes, kArrays };

std::string lookup(std::string_view type, std::string_view name, const Strings& values) {
  return fmt::format("static WARPKILN_INLINE {0} {1}(int at) {{ constexpr {0} all[] = {{{2}}}; return all[at]; }}\n",
                     type, name, join(values, ", "));
}

class PartSource {
 public:
  PartSource(const Convolution& whole, const Convolution::Part& part) : x_(part.front()->x) {
    for (const Convolution::Path* path : part) {
      weights_.push_back(std::to_string(path->weight));
      for (int each = 0; each < path->out.components; ++each)
        outputs_.push_back(std::to_string(path->out.offset + each * path->out.stride));
    }
    const std::array<std::size_t, kArrays> sizes{inputs(), whole.harmonics(), part.size(), outputs_.size(),
                                                 part.size()};
    for (std::size_t array = 0; array < kArrays; ++array) {
      firsts_.at(array) = leaves_.size();
      for (std::size_t each = 0; each < sizes.at(array); ++each)
        leaves_.push_back({array, static_cast<std::int64_t>(each)});
    }
    messages_.resize(outputs_.size());
    gradients_.resize(inputs() + whole.harmonics());
    for (std::size_t path = 0, first_output = 0; path < part.size(); ++path) {
      for (const Coupling& each : part[path]->couplings)
        add_term(each.value, each.first, part[path]->first_harmonic + each.second, path, first_output + each.third);
      first_output += static_cast<std::size_t>(part[path]->out.components);
    }
  }

  std::string members(bool is_backward) const {
    return fmt::format(
               "static constexpr int kChannels = {}, kInputs = {}, kPaths = {}, kOutputs = {}, kFirstInput = {};\n",
               x_.stride, inputs(), weights_.size(), outputs_.size(), x_.offset) +
           lookup("int", "weight_at", weights_) + lookup("int", "output_at", outputs_) +
           (is_backward ? backward() : forward());
  }

 private:
  std::size_t inputs() const { return static_cast<std::size_t>(x_.components); }

  Monomial monomial(double coefficient, std::initializer_list<std::pair<Array, std::size_t>> factors) const {
    Monomial result{coefficient, {}};
    for (const auto& [array, index] : factors) {
      if (array != kHarmonics || index > 0) result.factors.push_back(static_cast<Node>(firsts_.at(array) + index));
    }
    return result;
  }

  void add_term(double value, std::size_t input, std::size_t harmonic, std::size_t path, std::size_t output) {
    const std::pair x{kX, input};
    const std::pair y{kHarmonics, harmonic};
    const std::pair weight{kWeights, path};
    const std::pair gradient{kOutputs, output};
    messages_[output].push_back(monomial(value, {x, y, weight}));
    gradients_[input].push_back(monomial(value, {y, weight, gradient}));
    gradients_[inputs()].push_back(monomial(value, {x, y, gradient, {kSlopes, path}}));
    if (harmonic > 0) gradients_[inputs() + harmonic].push_back(monomial(value, {x, weight, gradient}));
  }

  std::string forward() const {
    Statements statements(leaves_, messages_, 'n');
    Strings scales;
    for (const Circuit::Result& result : statements.circuit().results) scales.push_back(literal(result.scale));
    const std::string body = statements.finish([&](std::size_t result, const Addend& addend, bool, bool) {
      return statements.add(fmt::format("sums[{}]", result), addend, false);
    });
    return lookup("MATH", "scale_of", scales) +
           fmt::format(
               "static WARPKILN_INLINE void add_message(Values in0, Values in1, Values in2, MATH* sums) {{\n{}}}\n",
               body);
  }

  std::string backward() const {
    Statements statements(leaves_, gradients_, 'n');
    std::string body = statements.finish([&](std::size_t result, const Addend& addend, bool first, bool) {
      return statements.add(fmt::format("y{}", result), addend, first);
    });
    for (std::size_t result = 0; result < gradients_.size(); ++result) {
      const Circuit::Result& sum = statements.circuit().results[result];
      body += result < inputs() ? fmt::format("grad_x[{}]", result) : fmt::format("grad_y[{}]", result - inputs());
      body += sum.addends.empty() ? " = 0;\n" : fmt::format(" = {} * y{};\n", literal(sum.scale), result);
    }
    return fmt::format(
        "static WARPKILN_INLINE void differentiate(Values in0, Values in1, Values in2, Values in3, Values in4, "
        "MATH* grad_x, MATH* grad_y) {{\n{}}}\n",
        body);
  }

  Convolution::Place x_;
  Strings weights_;
  Strings outputs_;
  std::vector<Leaf> leaves_;
  std::array<std::size_t, kArrays> firsts_{};
  Sums messages_;
  Sums gradients_;  // Of x, of the coordinate in the table's piece, and of the harmonics after the first.
};

std::string harmonics_source(int degree) {
  std::string raising;
  std::string lowering;
  for (const auto& [first, second, third, value] : harmonic_recurrence(degree)) {
    raising += fmt::format("y[{}] += {} * y[{}] * y[{}];\n", third, literal(value), first, second);
    lowering.insert(
        0, fmt::format("grad_y[{0}] += {3} * grad_y[{2}] * y[{1}];\ngrad_y[{1}] += {3} * grad_y[{2}] * y[{0}];\n",
                       first, second, third, literal(value)));
  }
  return fmt::format(
      "WARPKILN_INLINE void raise_harmonics(MATH (&y)[SLOTS]) {{\n{}}}\n"
      "WARPKILN_INLINE void lower_gradients(const MATH (&y)[SLOTS], MATH (&grad_y)[SLOTS]) {{\n{}}}\n",
      raising, lowering);
}

std::string write_convolution(const Params& constants) {
  const Convolution whole(text_of(constants, "PRODUCT"));
  std::string text = "namespace warpkiln::potentials {\n" + harmonics_source(whole.degree);
  std::string dispatch;
  std::int64_t tasks = 0;
  for (const Convolution::Part& part : whole.parts(integer_of(constants, "HELD"), integer_of(constants, "TERMS"))) {
    const std::int64_t first = std::exchange(tasks, tasks + Convolution::tasks(part));
    text += fmt::format("struct Part{} {{\n{}}};\n", first,
                        PartSource(whole, part).members(flag_of(constants, "BACKWARD")));
    dispatch +=
        fmt::format("if (task < {0}) return sweep<Part{1}>(call, shared, receiver, task - {1});\n", tasks, first);
  }
  return text + fmt::format(
                    "static_assert(X_WIDTH == {} && OUT_WIDTH == {} && WEIGHTS == {} && SLOTS >= {}, "
                    "\"the statics disagree with the product\");\n"
                    "WARPKILN_INLINE void run_task(const Call& call, WarpEdges& shared, int receiver, int task) "
                    "{{\n{}}}\n}}\n",
                    whole.x_width, whole.out_width, whole.weights, whole.harmonics(), dispatch);
}

}  // namespace

// The build names this symbol, or the linker would leave this file in a static library.
extern "C" const bool warpkiln_convolution_generator = register_source_generator(
    {"generated/convolution.cuh", "// A convolution, by the generator " WARPKILN_GENERATOR_DIGEST "\n",
     write_convolution});

}  // namespace warpkiln::detail::convolution
