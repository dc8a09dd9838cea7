#include "base/json.hpp"
#include "ops/library.hpp"
#include "ops/reference/row_grid.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

std::vector<double> numbers_in(const JsonField& list) {
  std::vector<double> numbers;
  for (const JsonField& item : list.items()) numbers.push_back(item.real());
  return numbers;
}

/// Compares every `step`th row of each result, counting back from the last.
void check_rows(const JsonField& example, const std::string& suffix, const JsonField& results, std::int64_t step) {
  const auto op = Registry(op_library()).op(example.at("op").text() + suffix);
  ReferenceInputs inputs;
  for (const JsonField& input : example.members_of("inputs")) {
    inputs[input.key()] = [numbers = numbers_in(input)](std::int64_t at) {
      return numbers.at(static_cast<std::size_t>(at));
    };
  }
  Params params = example.at("params").params();
  for (const ParamSpec& spec : op->schema().statics) {
    if (spec.name.starts_with("has_")) params[spec.name] = inputs.contains(spec.name.substr(4));
  }
  SizeValues sizes;
  const Problem problem = Problem::make(op, params, &sizes);
  params = problem.params(sizes);
  const std::vector<TensorSpec> tensors = op->tensors(params);

  for (const JsonField& result : results.members()) {
    CAPTURE(result.place());
    const std::int64_t count =
        reference::product_of(reference::row_extents(*find_named(tensors, result.key()), params));
    const std::vector<double> whole = numbers_in(result);
    const std::int64_t width = std::ssize(whole) / count;
    SizeValues rows;
    std::vector<double> expected;
    for (std::int64_t row = (count - 1) % step; row < count; row += step) {
      rows.push_back(row);
      expected.insert(expected.end(), whole.begin() + row * width, whole.begin() + (row + 1) * width);
    }
    const std::vector<double> ours = op->reference(params, inputs, {{{result.key(), rows}}}).at(result.key());
    REQUIRE(ours.size() == expected.size());
    for (std::size_t at = 0; at < ours.size(); ++at) CHECK(std::abs(ours[at] - expected[at]) < 1e-9);
  }
}

}  // namespace

TEST_CASE("the message-passing references agree with PyTorch, in all rows and in sampled ones") {
  const fs::path file = source_dir() / "tests/ops/fixtures/message.json";
  const std::int64_t step = GENERATE(1, 7);
  const std::vector<JsonField> examples = JsonField::parse(read_text(file), file).items();
  for (const JsonField& example : examples) {
    check_rows(example, "", example.at("outputs"), step);
    check_rows(example, "_backward", example.at("gradients"), step);
  }
}

}  // namespace warpkiln::test
