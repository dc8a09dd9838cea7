#include "tuner/test_data.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "tuner/hard_inputs.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::int64_t kAllocationAlignment = 256;

using Fill = TensorSpec::Fill;

struct Distribution {
  enum class Kind { normal, uniform, mask, integers } kind = Kind::normal;
  double scale = 1;  // For integers, their exclusive bound; for a mask, the value that keeps.
  double mean = 0;
  std::int64_t period = TestBuffer::kPeriod;
};

Distribution distribution_of(Fill fill, const TestBuffer& buffer, const Params& params) {
  using Kind = Distribution::Kind;
  constexpr std::int64_t kLongestMask = 1'048'573;  // A prime.
  switch (fill) {
    case Fill::weight: return {Kind::normal, 1 / std::sqrt(buffer.shape.back())};
    case Fill::mask: return {Kind::mask};
    case Fill::token_mask: return {Kind::mask, 1, 0, kLongestMask};
    case Fill::gain: return {Kind::normal, 0.2, 1};
    case Fill::bias: return {Kind::normal, 0.3};
    case Fill::dropout: return {Kind::mask, 1 / 0.9};
    case Fill::fraction: return {Kind::uniform};
    case Fill::key_count: return {Kind::integers, static_cast<double>(integer_of(params, "K") + 1)};
    default: return {};
  }
}

void make_pattern(TestBuffer& buffer, Distribution distribution, DataMode data, std::uint64_t seed = 0) {
  if (buffer.role == Role::out) return;
  std::mt19937_64 random(checksum(buffer.name, seed));
  std::normal_distribution<double> normal;
  const auto draw = [&]() -> double {
    const bool constant = data == DataMode::constant;
    switch (distribution.kind) {
      case Distribution::Kind::mask: return constant || random() % 10 != 0 ? distribution.scale : 0;
      case Distribution::Kind::uniform: return constant ? 0.5 : std::ldexp(static_cast<double>(random() >> 11), -53);
      case Distribution::Kind::normal:
        return distribution.mean + distribution.scale * (constant ? 0.125 : normal(random));
      default:
        return constant ? 0 : std::floor(distribution.scale * std::ldexp(static_cast<double>(random() >> 11), -53));
    }
  };
  for (std::int64_t count = std::min(buffer.span(), distribution.period); count > 0; --count) {
    const std::uint64_t bits = encode_element(buffer.dtype, draw());
    buffer.pattern.append(reinterpret_cast<const char*>(&bits), size_of(buffer.dtype));
  }
}

/// Does nothing to an element past the pattern's end.
void set_element(TestBuffer& buffer, std::int64_t index, double value) {
  if (index >= buffer.elements()) return;
  const std::size_t at = static_cast<std::size_t>(buffer.offset_of(index)) * size_of(buffer.dtype);
  const std::uint64_t bits = encode_element(buffer.dtype, value);
  if (at < buffer.pattern.size()) std::memcpy(&buffer.pattern[at], &bits, size_of(buffer.dtype));
}

void write_integers(TestBuffer& buffer, const SizeValues& integers) {
  buffer.pattern.resize(buffer.bytes());
  for (std::int64_t index = 0; const std::int64_t value : integers)
    set_element(buffer, index++, static_cast<double>(value));
}

/// What chance would never give: a row and a column with no key, and rows whose first or last tiles have none.
void drop_whole_runs(TestBuffer& mask) {
  const std::int64_t keys = mask.shape.back();
  for (std::int64_t key = 0; key < keys; ++key) {
    set_element(mask, keys + key, 0);
    set_element(mask, (key < keys * 2 / 3 ? 2 : 3) * keys + key, 0);
    if (keys > 1) set_element(mask, key * keys + 1, 0);
  }
}

void add_extreme_counts(TestBuffer& counts, std::int64_t keys) {
  std::int64_t index = 0;
  for (const std::int64_t count : std::array<std::int64_t, 4>{keys + 3, 0, 1, -2})
    set_element(counts, index++, static_cast<double>(count));
}

/// Gives each element a lowest byte that would also suit the highest of a value near 1.
void make_packed(TestBuffer& rows) {
  for (std::size_t at = 0; at < rows.pattern.size(); at += sizeof(float))
    rows.pattern[at] = static_cast<char>((rows.pattern[at] & 0x81) | 0x3E);
}

SizeValues strides_of(const OpCase::Layout& layout, const SizeValues& shape) {
  const std::size_t rank = shape.size();
  SizeValues strides(rank);
  std::int64_t stride = 1;
  for (std::size_t step = 0; step < rank; ++step) {
    const std::size_t place = layout.reversed ? step : rank - 1 - step;
    const std::size_t axis = layout.order.empty() ? place : layout.order.at(place);
    if (std::ranges::count(layout.broadcast, axis) > 0) continue;
    strides[axis] = stride;
    stride = stride * shape[axis] + (step == 0 ? layout.padding : 0);
  }
  return strides;
}

std::size_t misalignment_of(std::int64_t address) { return static_cast<std::size_t>(address % kAllocationAlignment); }

std::vector<TestBuffer> op_buffers(const OpDefinition& op, const Params& params, const CallSlots& slots, DataMode data,
                                   std::uint64_t seed) {
  check_requirements(op, params, slots);
  std::vector<TestBuffer> buffers;
  std::size_t slot = kFirstSizeSlot + op.schema().sizes.size();
  for (const TensorSpec& spec : op.tensors(params)) {
    const std::int64_t* strides = &slots[slot + 1];
    if (spec.present(params)) {
      TestBuffer buffer{spec.name,
                        spec.type(params),
                        spec.role,
                        spec.extents(params),
                        SizeValues(strides, strides + spec.shape.size()),
                        slot,
                        misalignment_of(slots[slot])};
      if (const auto integers = op.example_integers(params, spec)) {
        write_integers(buffer, *integers);
      } else {
        make_pattern(buffer, distribution_of(spec.fill, buffer, params), data, seed);
      }
      if (spec.fill == Fill::token_mask && data == DataMode::random) drop_whole_runs(buffer);
      if (spec.fill == Fill::packed) make_packed(buffer);
      if (spec.fill == Fill::key_count) add_extreme_counts(buffer, integer_of(params, "K"));
      buffers.push_back(std::move(buffer));
    }
    slot += 1 + spec.shape.size();
  }
  return buffers;
}

std::vector<TestBuffer> template_buffers(const Step& step, const CallSlots& slots, DataMode data) {
  std::vector<TestBuffer> buffers;
  for (const ArgumentSpec& argument : step.signature.arguments) {
    if (!argument.pointer || argument.used.evaluate(slots.data()) == 0) continue;
    if (!argument.size) {
      reject("{}: the argument {} has no \"size\", so no data can be made for it; add one to the manifest",
             step.recipe.label.name, argument.name);
    }
    const std::int64_t size = std::max<std::int64_t>(argument.size->evaluate(slots.data()), 0);
    TestBuffer buffer{argument.name,
                      argument.type(),
                      argument.role,
                      {size},
                      {1},
                      argument.slot,
                      misalignment_of(slots[argument.slot])};
    Distribution distribution;
    if (buffer.dtype == boolean) {
      distribution.kind = Distribution::Kind::mask;
    } else if (!is_floating(buffer.dtype)) {
      // Integers are often indices, for which only zero is safe unless the manifest gives a bound.
      const std::int64_t bound = argument.example ? argument.example->evaluate(slots.data()) : 1;
      distribution = {Distribution::Kind::integers, static_cast<double>(bound)};
    }
    make_pattern(buffer, distribution, data);
    buffers.push_back(std::move(buffer));
  }
  return buffers;
}

}  // namespace

std::int64_t TestBuffer::elements() const {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

std::int64_t TestBuffer::span() const { return elements() == 0 ? 0 : offset_of(elements() - 1) + 1; }

std::int64_t TestBuffer::offset_of(std::int64_t index) const {
  std::int64_t offset = 0;
  for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) offset += index % shape[axis] * strides[axis];
  return offset;
}

double TestBuffer::value(std::int64_t index) const {
  return decode_element(dtype, &pattern[static_cast<std::size_t>(offset_of(index)) * size_of(dtype) % pattern.size()]);
}

InputReader TestBuffer::reader() const {
  std::vector<double> values;
  for (std::size_t at = 0; at < pattern.size(); at += size_of(dtype))
    values.push_back(decode_element(dtype, &pattern[at]));
  const bool contiguous = strides == strides_of({}, shape);
  return [this, values, contiguous](std::int64_t index) {
    const auto offset = static_cast<std::size_t>(contiguous ? index : offset_of(index));
    // The usual period is spelt out, since dividing by a constant is much faster.
    return values[values.size() == kPeriod ? offset % kPeriod : offset % values.size()];
  };
}

const OpDefinition* op_of(const Problem& problem) {
  return dynamic_cast<const OpDefinition*>(problem.definition.get());
}

SizeValues sizes_in(const Problem& problem, const CallSlots& slots) {
  const std::int64_t* first = &slots[kFirstSizeSlot];
  return {first, first + problem.definition->schema().sizes.size()};
}

void check_requirements(const OpDefinition& op, const Params& statics, const CallSlots& slots) {
  for (const auto& [test, complaint] : op.requirements(OpScope(op, statics))) {
    if (test.evaluate(slots.data()) == 0) reject("{}: {}", op.name(), complaint);
  }
}

CallSlots slots_for_case(const Problem& problem, const SizeValues& sizes, const OpCase& layouts) {
  CallSlots slots = problem.definition->typical_slots(problem.statics, sizes);
  const Params params = problem.params(sizes);
  std::size_t slot = kFirstSizeSlot + sizes.size();
  for (const TensorSpec& spec : op_of(problem)->tensors(params)) {
    const std::size_t rank = spec.shape.size();
    if (const auto found = layouts.layouts.find(spec.name); found != layouts.layouts.end()) {
      const OpCase::Layout& layout = found->second;
      slots[slot] = layout.offset * static_cast<std::int64_t>(size_of(spec.type(params)));
      std::ranges::copy(strides_of(layout, spec.extents(params)), &slots[slot + 1]);
    }
    slot += 1 + rank;
  }
  return slots;
}

std::vector<TestBuffer> make_test_buffers(const Problem& problem, const Plan& plan, const CallSlots& slots,
                                          DataMode data, Draw draw) {
  const OpDefinition* op = op_of(problem);
  if (op == nullptr) return template_buffers(plan.steps.front(), slots, data);
  std::vector<TestBuffer> buffers = op_buffers(*op, problem.params(sizes_in(problem, slots)), slots, data, draw.seed);
  make_inputs_hard(buffers, op->tensors(problem.statics), draw.inputs);
  return buffers;
}

}  // namespace warpkiln::detail
