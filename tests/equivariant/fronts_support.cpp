#include "equivariant/fronts_support.hpp"

#include <cmath>
#include <list>
#include <numeric>

#include "ops/library.hpp"
#include "ops/reference/row_grid.hpp"
#include "support/fixtures.hpp"
#include "warpkiln/runtime.hpp"

namespace warpkiln::test {
using namespace detail;

JsonField fronts_fixture(const std::string& signs) {
  const fs::path file = source_dir() / "tests/equivariant/fixtures" / (signs + ".json");
  return JsonField::parse(read_text(file), file);
}

Values wave(std::size_t count, double seed) {
  Values values(count);
  for (double index = 0; double& value : values) {
    value = std::sin(seed + 0.7 * index + 0.013 * index * index);
    ++index;
  }
  return values;
}

double probe(const Values& values, double seed) {
  return std::inner_product(values.begin(), values.end(), wave(values.size(), seed).begin(), 0.0);
}

FrontCall::FrontCall(const std::string& op_name, Params given) : op(Registry(op_library()).op(op_name)) {
  given["dtype"] = f64;
  SizeValues sizes;
  const Problem problem = Problem::make(op, given, &sizes);
  attributes = problem.statics;
  params = problem.params(sizes);
  tensors = op->tensors(params);
  std::erase_if(tensors, [&](const TensorSpec& spec) { return !spec.present(params); });
  for (const TensorSpec& spec : tensors) {
    if (spec.role != Role::in) continue;
    const auto count = static_cast<std::size_t>(reference::product_of(spec.extents(params)));
    const double seed = std::accumulate(spec.name.begin(), spec.name.end(), 0);
    inputs[spec.name] = spec.type(params) == f64 ? wave(count, seed) : Values(count);
  }
}

std::map<std::string, Values> FrontCall::on_cpu() const {
  std::map<std::string, Values> outputs;
  std::list<SizeValues> indices;
  std::vector<NamedTensor> named;
  for (const TensorSpec& spec : tensors) {
    const SizeValues shape = spec.extents(params);
    if (spec.role != Role::in) outputs[spec.name].assign(static_cast<std::size_t>(reference::product_of(shape)), NAN);
    const Values& values = (spec.role == Role::in ? inputs : outputs).at(spec.name);
    const void* data = values.data();
    if (spec.type(params) == i64) data = indices.emplace_back(values.begin(), values.end()).data();
    named.push_back({spec.name, {data, spec.type(params), shape}});
  }
  const Sandbox sandbox;
  Runtime(sandbox.options()).op(op->name(), attributes).run_on_cpu(named);
  return outputs;
}

Values FrontCall::by_reference(const std::string& output) const {
  ReferenceInputs readers;
  for (const auto& input : inputs) {
    readers[input.first] = [&input](std::int64_t index) { return input.second.begin()[index]; };
  }
  const SizeValues rows = reference::run_of(find_named(tensors, output)->extents(params).front());
  return op->reference(params, readers, {{{output, rows}}}).at(output);
}

}  // namespace warpkiln::test
