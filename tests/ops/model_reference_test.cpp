#include <cmath>
#include <numeric>

#include "base/json.hpp"
#include "ops/library.hpp"
#include "ops/reference/row_grid.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

// These three repeat fixtures/make_pair_stack.py.
double wave(std::int64_t at, double seed) {
  const auto index = static_cast<double>(at);
  return std::sin(seed + 0.7 * index + 0.013 * index * index);
}

InputReader make_input(const std::string& name, std::int64_t columns) {
  const double seed = std::accumulate(name.begin(), name.end(), 0);
  if (name == "mask") return [=](std::int64_t index) { return wave(index, seed) > -0.5 && index / columns != 1; };
  if (name == "lengths") return [=](std::int64_t index) { return std::floor(4 * wave(index, seed) + 2.5); };
  if (name == "token") return [=](std::int64_t index) { return std::floor(3 * wave(index, seed) + 2); };
  return [=](std::int64_t index) { return wave(index, seed); };
}

double probe(const std::vector<double>& values, const InputReader& weights) {
  double sum = 0;
  for (std::int64_t index = 0; const double value : values) {
    sum += (value < -1e8 ? std::max(value, -1e10) / 1e9 : value) * weights(index++);
  }
  return sum;
}

/// An example of the fixture as a problem of its op, or of the op's backward.
struct Example {
  Example(const JsonField& example, const std::string& suffix)
      : op(Registry(op_library()).op(example.at("op").text() + suffix)) {
    Strings given = example.at("inputs").texts();
    for (const JsonField& output : example.members_of("outputs"))
      given.push_back((suffix.empty() ? "" : "grad_") + output.key());
    params = example.at("params").params();
    for (const ParamSpec& spec : op->schema().statics) {
      if (spec.name.starts_with("has_")) params[spec.name] = std::ranges::count(given, spec.name.substr(4)) > 0;
    }
    SizeValues sizes;
    const Problem problem = Problem::make(op, params, &sizes);
    op->check(problem.statics);
    params = problem.params(sizes);
    tensors = op->tensors(params);
    for (const TensorSpec& spec : tensors) {
      if (spec.role == Role::in && spec.present(params))
        inputs[spec.name] = make_input(spec.name, spec.extents(params).back());
    }
  }

  SizeValues all_rows(const std::string& output) const {
    return reference::run_of(reference::product_of(reference::row_extents(*find_named(tensors, output), params)));
  }

  std::vector<double> rows(const std::string& output, const SizeValues& wanted) const {
    return op->reference(params, inputs, {{{output, wanted}}}).at(output);
  }

  /// In row-major order, wherever its channels are.
  std::vector<double> whole(const std::string& output) const {
    const TensorSpec& spec = *find_named(tensors, output);
    const SizeValues shape = spec.extents(params);
    std::vector<double> by_row = rows(output, all_rows(output));
    if (spec.channel_axis == std::ssize(shape)) return by_row;
    const auto channels = static_cast<std::size_t>(shape.begin()[spec.channel_axis]);
    const auto inner =
        static_cast<std::size_t>(reference::product_of({shape.begin() + spec.channel_axis + 1, shape.end()}));
    std::vector<double> values(by_row.size());
    for (std::size_t index = 0; index < values.size(); ++index) {
      values[index] = by_row[(index / inner / channels * inner + index % inner) * channels + index / inner % channels];
    }
    return values;
  }

  std::shared_ptr<const OpDefinition> op;
  Params params;
  std::vector<TensorSpec> tensors;
  ReferenceInputs inputs;
};

std::vector<JsonField> examples(const Strings& fixtures = {"pair_stack.json", "diffusion.json", "msa.json",
                                                           "windowed_attention.json"}) {
  std::vector<JsonField> all;
  for (const std::string& fixture : fixtures) {
    const fs::path file = source_dir() / "tests/ops/fixtures" / fixture;
    std::ranges::copy(JsonField::parse(read_text(file), file).items(), std::back_inserter(all));
  }
  return all;
}

void check_probes(const Example& example, const JsonField& results) {
  for (const JsonField& result : results.members()) {
    CAPTURE(result.place());
    const std::vector<double> values = example.whole(result.key());
    for (double seed = 0; const JsonField& sum : result.items()) {
      const double ours = probe(values, [seed](std::int64_t index) { return wave(index, seed); });
      CHECK(std::abs(ours - sum.real()) < 1e-8 * std::max(1.0, std::abs(sum.real())));
      ++seed;
    }
  }
}

}  // namespace

TEST_CASE("the structure models' references agree with PyTorch, in outputs and gradients") {
  for (const JsonField& example : examples()) {
    check_probes({example, ""}, example.at("outputs"));
    check_probes({example, "_backward"}, example.at("gradients"));
  }
}

TEST_CASE("the references of the sampler's ops agree with PyTorch") {
  for (const JsonField& example : examples({"stacks.json"})) check_probes({example, ""}, example.at("outputs"));
}

TEST_CASE("the structure models' reference gradients match finite differences") {
  constexpr double kStep = 1e-6;
  const InputReader direction = [](std::int64_t index) { return wave(index, 1); };
  for (const JsonField& example : examples()) {
    const Example backward(example, "_backward");
    for (const JsonField& gradient : example.members_of("gradients")) {
      const auto loss_after = [&](double step) {
        Example forward(example, "");
        InputReader& input = forward.inputs.at(gradient.key().substr(std::string_view("grad_").size()));
        input = [=, original = input](std::int64_t index) { return original(index) + step * direction(index); };
        double loss = 0;
        for (const JsonField& output : example.members_of("outputs")) {
          const auto weights = backward.inputs.find("grad_" + output.key());
          if (weights != backward.inputs.end()) loss += probe(forward.whole(output.key()), weights->second);
        }
        return loss;
      };
      CAPTURE(gradient.place());
      const double slope = (loss_after(kStep) - loss_after(-kStep)) / (2 * kStep);
      CHECK(probe(backward.whole(gradient.key()), direction) == Approx(slope).epsilon(1e-6).margin(1e-5));
    }
  }
}

TEST_CASE("a sampled row of a structure model's reference is that row of the whole") {
  for (const JsonField& example : examples()) {
    const Example forward(example, "");
    for (const JsonField& output : example.members_of("outputs")) {
      CAPTURE(output.place());
      const SizeValues all = forward.all_rows(output.key());
      const SizeValues some{all.back(), all.back() * 2 / 3, all.back() * 2 / 3 - 1};
      const std::vector<double> whole = forward.rows(output.key(), all);
      const std::vector<double> part = forward.rows(output.key(), some);
      const std::size_t width = whole.size() / all.size();
      REQUIRE(part.size() == some.size() * width);
      for (std::size_t index = 0; index < part.size(); ++index) {
        const double right = whole[static_cast<std::size_t>(some[index / width]) * width + index % width];
        CHECK((part[index] == right || std::abs(part[index] - right) < 1e-10));
      }
    }
  }
}

}  // namespace warpkiln::test
