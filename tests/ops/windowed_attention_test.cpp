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

// The inputs and probes follow fixtures/make_pair_stack.py.
double wave(std::int64_t at, double seed) {
  const auto index = static_cast<double>(at);
  return std::sin(seed + 0.7 * index + 0.013 * index * index);
}

/// The given rows of an output of the fixture's example, or all of them.
std::vector<double> reference_rows(const JsonField& example, const std::string& output, SizeValues rows = {}) {
  const auto op =
      Registry(op_library()).op(output.starts_with("grad_") ? "windowed_attention_backward" : "windowed_attention");
  Params params = example.at("params").params();
  const Strings given = example.at("inputs").texts();
  for (const std::string name : {"bias", "mask"}) params["has_" + name] = std::ranges::count(given, name) > 0;
  if (output == "statistics") params["has_statistics"] = true;
  SizeValues sizes;
  const Problem problem = Problem::make(op, params, &sizes);
  params = problem.params(sizes);

  const std::vector<TensorSpec> tensors = op->tensors(params);
  ReferenceInputs inputs;
  for (const TensorSpec& spec : tensors) {
    if (spec.role != Role::in || !spec.present(params)) continue;
    const double seed = std::accumulate(spec.name.begin(), spec.name.end(), 0);
    inputs[spec.name] = [seed, is_mask = spec.name == "mask", length = integer_of(params, "L")](std::int64_t index) {
      return is_mask ? static_cast<double>(wave(index, seed) > -0.5 && index / length != 1) : wave(index, seed);
    };
  }
  if (rows.empty()) {
    rows = reference::run_of(reference::product_of(reference::row_extents(*find_named(tensors, output), params)));
  }
  return op->reference(params, inputs, {{{output, rows}}}).at(output);
}

std::vector<JsonField> examples() {
  const fs::path file = source_dir() / "tests/ops/fixtures/windowed_attention.json";
  return JsonField::parse(read_text(file), file).items();
}

}  // namespace

TEST_CASE("windowed attention's reference agrees with PyTorch, in outputs and gradients") {
  for (const JsonField& example : examples()) {
    for (const char* kind : {"outputs", "gradients"}) {
      for (const JsonField& result : example.members_of(kind)) {
        CAPTURE(result.place());
        const std::vector<double> values = reference_rows(example, result.key());
        for (double seed = 0; const JsonField& sum : result.items()) {
          double ours = 0;
          for (std::int64_t index = 0; const double value : values) ours += value * wave(index++, seed);
          CHECK(std::abs(ours - sum.real()) < 1e-8 * std::max(1.0, std::abs(sum.real())));
          ++seed;
        }
      }
    }
  }
}

TEST_CASE("a sampled row of windowed attention's reference is that row of the whole") {
  constexpr std::ptrdiff_t kWidth = 8;
  constexpr std::ptrdiff_t kRow = 141;
  for (const JsonField& example : examples()) {
    const std::vector<double> whole = reference_rows(example, "o");
    CHECK(reference_rows(example, "o", {kRow}) ==
          std::vector(whole.begin() + kRow * kWidth, whole.begin() + (kRow + 1) * kWidth));
  }
}

TEST_CASE("windowed attention refuses a window that is off centre, or unlike the bias's") {
  const auto op = Registry(op_library()).op("windowed_attention");
  const auto complaint = [&](const Params& params) {
    return error_of([&] { op->check(op->schema().complete(params)); });
  };
  CHECK_THAT(complaint({{"block", 1}, {"window", 128}}), has("cannot be centred"));
  CHECK_THAT(complaint({{"block", 64}, {"window", 32}}), has("cannot be centred"));
  CHECK_THAT(complaint({{"K", 64}, {"window", 128}}), has("bias has 64 keys"));
}

}  // namespace warpkiln::test
