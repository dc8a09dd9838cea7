#include "tuner/hard_inputs.hpp"

#include <cmath>
#include <set>

#include "base/elements.hpp"
#include "ops/library.hpp"
#include "ops/reference/rounding.hpp"
#include "plan/registry.hpp"
#include "support/catch.hpp"
#include "tuner/accuracy.hpp"

namespace warpkiln::test {
namespace {

using namespace detail;

struct HardProblem {
  HardProblem(const std::string& name, const Params& given, Inputs kind) : op(Registry(op_library()).op(name)) {
    SizeValues sizes;
    const Problem problem = Problem::make(op, given, &sizes);
    params = problem.params(sizes);
    buffers = make_test_buffers(problem, {}, slots_for_case(problem, sizes, {}), DataMode::random, {kind});
  }

  const TestBuffer& operator[](const std::string& name) const { return *find_named(buffers, name); }

  /// Of the first rows of y, evaluated step by step.
  double model_error(std::int64_t row_count) const {
    ReferenceInputs inputs;
    for (const TestBuffer& buffer : buffers) {
      if (buffer.role == Role::in) inputs[buffer.name] = buffer.reader();
    }
    ReferenceRows rows;
    rows.by_output["y"] = sample_rows(row_count, row_count);
    const std::vector<double> stepwise = op->stepwise_reference(params, inputs, rows).value().at("y");
    return compare_with_model(stepwise, op->reference(params, inputs, rows).at("y"), stepwise,
                              rows.by_output["y"].size())
        .error;
  }

  std::shared_ptr<const OpDefinition> op;
  Params params;
  std::vector<TestBuffer> buffers;
};

}  // namespace

TEST_CASE("a format rounds as its dtype does, but never overflows") {
  const DType dtype = GENERATE(f16, bf16, f32);
  const auto round = reference::Format::of(dtype);
  for (const double value : {0.0, 1.0 / 3, -2049.0, 2051.0, 257.0, 3e-6, -6e4}) {
    const std::uint64_t bits = encode_element(dtype, value);
    CHECK(round(value) == decode_element(dtype, &bits));
  }
  CHECK(round(0x1p20) == 0x1p20);
}

TEST_CASE("the stepwise formula has the error of its products' precision, whatever the offset of an f32 stream") {
  const auto error_with = [](const char* precision) {
    const Params params{{"M", 64}, {"C", 32}, {"hidden", 64}, {"dtype", f32}, {"precision", precision}};
    return HardProblem("transition", params, Inputs::common_offset).model_error(64);
  };
  CHECK(error_with("bf16") == Approx(5e-3).epsilon(0.4));
  CHECK(error_with("f16") == Approx(6e-4).epsilon(0.4));
  CHECK(error_with("tf32") == Approx(5e-4).epsilon(0.4));
  CHECK(error_with("ieee") < 1e-6);
}

TEST_CASE("a result may be off by half as much again as the model, and huge rows hide nothing") {
  const std::vector<double> right{1, 1, 1, 1e6};
  const std::vector<double> model{1.01, 0.99, 1.01, 1.01e6};
  const auto passes = [&](const std::vector<double>& result) {
    return judge_beside_model(std::array{ErrorsBesideModel{{"y", compare_with_model(result, right, model, 4)}}})
        .passed();
  };
  CHECK(passes({1.014, 1.014, 1.014, 1.014e6}));
  CHECK_FALSE(passes({1.016, 1.016, 1.016, 1.016e6}));
  CHECK_FALSE(passes({1.1, 1, 1, 1e6}));
  CHECK_FALSE(passes({1, 1, NAN, 1e6}));
  CHECK_FALSE(passes({1, 1, 1, INFINITY}));
}

TEST_CASE("over several draws, one unlucky draw passes and a steady excess fails") {
  std::vector<ErrorsBesideModel> draws(16, {{"y", {1e-3, 1e-3}}, {"grad_w", {1.6e-3, 1e-3}}});
  draws.front()["y"].error = 2e-3;
  const Verdict verdict = judge_beside_model(draws);
  CHECK(verdict.fault == "grad_w: the error is 0.0016, 1.60 times that of the formula in the model's precision");
  CHECK(verdict.error == Approx(1.6e-3));
  draws.back()["y"].error = 5e-3;
  CHECK_THAT(judge_beside_model(draws).fault, Catch::Contains("y: the error"));
}

TEST_CASE("outliers stay in their channels, and huge values under the mask") {
  const Params small{{"Q", 40}, {"N", 6}};
  const HardProblem outliers("triangle_attention", small, Inputs::outlier_channels);
  const HardProblem padded("triangle_attention", small, Inputs::huge_padding);
  double largest_query = 0;
  std::array<double, 2> key_sizes{};  // Where the mask drops and keeps them.
  for (std::int64_t token = 0; token < std::int64_t{6} * 4 * 40; ++token) {
    CHECK(outliers["k"].value(32 * token + 3) > 30 * std::abs(outliers["k"].value(32 * token + 4)));
    largest_query = std::max(largest_query, std::abs(padded["q"].value(32 * token)));
    double& size = key_sizes.at(padded["mask"].value(token / 160 * 40 + token % 40) != 0 ? 1 : 0);
    size = std::max(size, std::abs(padded["k"].value(32 * token)));
  }
  CHECK(largest_query < 6);
  CHECK(key_sizes[0] > 1e4);
  CHECK(key_sizes[1] < 6);
}

TEST_CASE("every op is verified on hard inputs, which meet its rules") {
  for (const OpEntry& entry : op_library()) {
    const auto op = entry.make();
    std::set<Inputs> kinds;
    for (const OpCase& each : cases_to_verify(op)) {
      if (each.inputs == Inputs::normal) continue;
      kinds.insert(each.inputs);
      SizeValues sizes;
      const Problem problem = Problem::make(op, each.params, &sizes);
      CAPTURE(problem.describe(sizes));
      CHECK_NOTHROW(op->check(problem.statics));
      CHECK_NOTHROW(check_requirements(*op, problem.statics, slots_for_case(problem, sizes, each)));
    }
    CAPTURE(op->name());
    CHECK(kinds.size() >= 3);
  }
}

}  // namespace warpkiln::test
