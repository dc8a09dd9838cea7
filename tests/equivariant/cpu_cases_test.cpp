// The CPU path against the float64 reference, on the data that a GPU is verified with.
#include <algorithm>
#include <cstring>

#include "base/elements.hpp"
#include "launch/op_binder.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"
#include "tuner/accuracy.hpp"
#include "tuner/test_data.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

constexpr char kPoison = '\xFF';
constexpr std::size_t kGuardBytes = 64;

struct HostBuffer {
  explicit HostBuffer(const TestBuffer& given) : buffer(given), bytes(start() + buffer.bytes() + kGuardBytes, kPoison) {
    const std::size_t period = buffer.pattern.size();
    for (std::size_t at = 0; period > 0 && at < buffer.bytes(); at += period) {
      std::memcpy(&bytes[start() + at], buffer.pattern.data(), std::min(period, buffer.bytes() - at));
    }
    before = bytes;
  }

  std::size_t start() const { return kGuardBytes + buffer.misalignment; }
  std::size_t place_of(std::int64_t index) const {
    return start() + static_cast<std::size_t>(buffer.offset_of(index)) * size_of(buffer.dtype);
  }
  std::vector<double> values(const SizeValues& rows) const {
    std::vector<double> all;
    const std::int64_t width = buffer.shape.back();
    for (const std::int64_t row : rows) {
      for (std::int64_t at = 0; at < width; ++at)
        all.push_back(decode_element(buffer.dtype, &bytes[place_of(row * width + at)]));
    }
    return all;
  }
  bool is_intact_outside_results() const {
    std::string expected = before;
    const std::int64_t width = buffer.shape.back();
    for (std::int64_t index = 0; buffer.role != Role::in && index < buffer.elements(); index += width) {
      std::memcpy(&expected[place_of(index)], &bytes[place_of(index)],
                  static_cast<std::size_t>(width) * size_of(buffer.dtype));
    }
    return expected == bytes;
  }

  const TestBuffer& buffer;
  std::string bytes;
  std::string before;
};

void check_case(const std::shared_ptr<Engine>& engine, const Problem& problem, const SizeValues& sizes,
                const OpCase& each) {
  const auto op = std::static_pointer_cast<const OpDefinition>(problem.definition);
  const Params params = problem.params(sizes);
  const auto buffers = make_test_buffers(problem, {}, slots_for_case(problem, sizes, each), DataMode::random);
  const std::vector<HostBuffer> memory(buffers.begin(), buffers.end());
  const std::vector<TensorSpec> specs = op->tensors(params);
  std::vector<NamedTensor> tensors;
  ReferenceInputs inputs;
  ReferenceRows rows;
  for (const HostBuffer& host : memory) {
    const TestBuffer& buffer = host.buffer;
    tensors.push_back({buffer.name, {&host.bytes[host.start()], buffer.dtype, buffer.shape, buffer.strides}});
    if (buffer.role != Role::out) inputs[buffer.name] = buffer.reader();
    if (buffer.role != Role::in)
      rows.by_output[buffer.name] = op->rows_to_check(params, *find_named(specs, buffer.name)).value();
  }
  OpBinder(engine, op, problem.params()).run_on_cpu(tensors);

  const ReferenceOutputs reference = op->reference(params, inputs, rows);
  for (const HostBuffer& host : memory) {
    const std::string& name = host.buffer.name;
    CAPTURE(name);
    CHECK(host.is_intact_outside_results());
    if (host.buffer.role == Role::in) continue;
    const double band = is_floating(host.buffer.dtype) ? op->error_band(problem.statics) : 0;
    CHECK(compare_rows(host.values(rows.by_output[name]), reference.at(name), rows.by_output[name], band).fault == "");
  }
}

}  // namespace

TEST_CASE_METHOD(Sandbox, "the CPU path gives the reference's results on the small cases of every equivariant op") {
  const double most_bytes = full_run() ? 5e7 : 2e7;
  const double most_flops = full_run() ? 5e8 : 1.5e8;
  const auto engine = make_engine(options());
  for (const std::string& name : engine->registry().op_names()) {
    const auto op = engine->registry().op(name);
    if (!op->is_polynomial()) continue;
    std::size_t checked = 0;
    const std::vector<OpCase> cases = op->cases();
    for (const OpCase& each : cases) {
      SizeValues sizes;
      const Problem problem = Problem::make(op, each.params, &sizes);
      const Cost cost = op->cost(problem.params(sizes));
      if (cost.bytes > most_bytes || cost.flops > most_flops) continue;
      CAPTURE(problem.describe(sizes));
      check_case(engine, problem, sizes, each);
      ++checked;
    }
    CAPTURE(name, cases.size());
    CHECK(2 * checked > cases.size());
  }
}

}  // namespace warpkiln::test
