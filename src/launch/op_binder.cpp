#include "launch/op_binder.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/fail.hpp"
#include "launch/overlap.hpp"
#include "plan/op_signature.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::int64_t kUnread = -1;
// Of one op, so that a bind can work on the stack.
constexpr std::size_t kMostNames = 96;
constexpr std::size_t kMostPorts = 64;
constexpr std::size_t kMostProducts = 144;

struct Axis {
  std::int64_t size = 1;
  std::int64_t stride = 0;
};

/// Axes [begin, end) as one; nothing if they are not evenly spaced.
std::optional<Axis> merge_axes(const Tensor& tensor, std::size_t begin, std::size_t end) {
  Axis merged;
  bool even = true;
  for (std::size_t axis = end; axis-- > begin;) {
    if (tensor.shape()[axis] == 1) continue;
    if (merged.size == 1) merged.stride = tensor.strides()[axis];
    even = even && tensor.strides()[axis] == merged.stride * merged.size;
    merged.size *= tensor.shape()[axis];
  }
  return even || merged.size == 0 ? merged : std::optional<Axis>();
}

}  // namespace

struct OpBinder::ProductReading {
  const Port* port;
  std::size_t axis;
  std::int64_t size;
};

struct OpBinder::Readings {
  std::array<std::int64_t, kMostNames> values;
  std::array<const Port*, kMostNames> sources;
  std::array<ProductReading, kMostProducts> products;
  std::size_t product_count = 0;
};

OpBinder::OpBinder(std::shared_ptr<Engine> engine, std::shared_ptr<const OpDefinition> op, Params attributes)
    : engine_(std::move(engine)), op_(std::move(op)), attributes_(std::move(attributes)) {
  const Schema& schema = op_->schema();
  names_ = names_of(schema.statics);
  for (const SizeSpec& size : schema.sizes) names_.push_back(size.name);
  const auto position = [&](const std::string& name) {
    return static_cast<std::size_t>(std::find(names_.begin(), names_.end(), name) - names_.begin());
  };
  std::size_t slot = kFirstSizeSlot + schema.sizes.size();
  const Params statics = Problem::make(op_, attributes_).statics;
  for (const std::string& name : names_) {
    attribute_values_.push_back(attributes_.contains(name) ? parse_integer(text_of(statics, name)).value_or(kUnread)
                                                           : kUnread);
  }
  std::size_t products = 0;
  for (const TensorSpec& spec : op_->tensors(statics)) {
    Port& port = ports_.emplace_back(Port{spec, {}, spec.fixed_dtype(), position(spec.dtype), std::nullopt, slot});
    for (const std::string& text : spec.shape) {
      const AxisProduct product(text);
      PortAxis& axis = port.axes.emplace_back(PortAxis{product.factor, {}});
      for (const std::string& name : product.names) axis.terms.push_back(position(name));
      products += axis.factor != 1 || axis.terms.size() != 1 ? 1 : 0;
    }
    if (!spec.flag.empty()) port.flag = position(spec.flag);
    slot += 1 + spec.shape.size();
  }
  if (names_.size() > kMostNames || ports_.size() > kMostPorts || products > kMostProducts ||
      slot > CallSlots().size()) {
    reject("{} has more parameters, tensors or axes than a call can hold", op_->name());
  }
}

void OpBinder::read_tensor(const Port& port, const Tensor& tensor, Readings& readings, CallSlots& slots) const {
  const TensorSpec& spec = port.spec;
  const auto note = [&](std::size_t position, std::int64_t value) {
    const std::int64_t earlier = readings.values[position];
    if (earlier == kUnread) readings.sources[position] = &port;
    readings.values[position] = value;
    if (earlier == kUnread || earlier == value) return;
    const auto show = [&](std::int64_t code) {
      return position == port.dtype ? std::string(name_of(static_cast<DType>(code))) : std::to_string(code);
    };
    reject("{} is [{}] with {} = {}, but {} has {} = {}; make them agree", spec.name, join(spec.shape, ", "),
           names_[position], show(value), readings.sources[position]->spec.name, names_[position], show(earlier));
  };
  if (!port.fixed_dtype) {
    note(port.dtype, static_cast<std::int64_t>(tensor.dtype()));
  } else if (tensor.dtype() != *port.fixed_dtype) {
    reject("{} is {}, but must be {}; convert it", spec.name, name_of(tensor.dtype()), spec.dtype);
  }

  const std::size_t rank = spec.shape.size();
  const std::size_t given = tensor.shape().size();
  check_rank(spec, given);
  slots[port.slot] = std::bit_cast<std::int64_t>(tensor.data());
  if (slots[port.slot] % static_cast<std::int64_t>(size_of(tensor.dtype())) != 0) {
    reject("{} is at {:#x}, which is not aligned to its {}-byte elements", spec.name, slots[port.slot],
           size_of(tensor.dtype()));
  }
  const bool empty = std::find(tensor.shape().begin(), tensor.shape().end(), 0) != tensor.shape().end();
  std::int64_t contiguous = 1;
  std::int64_t span = 1;
  for (std::size_t axis = rank, end = given; axis-- > 0;) {
    const std::size_t begin = static_cast<int>(axis) == spec.row_axis ? axis : end - 1;
    const auto merged = merge_axes(tensor, begin, end);
    if (!merged || (merged->stride < 0 && merged->size > 1)) {
      reject("the axes of {} that make up {} have uneven or negative strides; pass a contiguous copy", spec.name,
             spec.shape[axis]);
    }
    end = begin;
    if (spec.broadcasts && merged->size == 1) continue;  // Its stride stays 0.
    if (const auto& [factor, terms] = port.axes[axis]; factor == 1 && terms.size() == 1) {
      note(terms.front(), merged->size);
    } else {
      readings.products[readings.product_count++] = {&port, axis, merged->size};
    }
    // The stride of an axis with one element means nothing, so it must not decide the plan.
    // It covers the padding of the later axes, and so is as aligned as their rows are.
    const bool has_stride = merged->size > 1 && !empty;
    slots[port.slot + 1 + axis] = has_stride ? merged->stride : std::max(contiguous, span);
    if (has_stride) span = std::max(span, merged->stride * merged->size);
    contiguous *= std::max<std::int64_t>(merged->size, 1);
  }
}

void OpBinder::reject_product(const ProductReading& product, const Readings& readings) const {
  const TensorSpec& spec = product.port->spec;
  const PortAxis& axis = product.port->axes[product.axis];
  Strings facts;
  for (const std::size_t term : axis.terms) {
    if (readings.values[term] != kUnread) {
      facts.push_back(
          fmt::format("{} has {} = {}", readings.sources[term]->spec.name, names_[term], readings.values[term]));
    } else if (attribute_values_[term] != kUnread) {
      facts.push_back(fmt::format("the op was made with {}={}", names_[term], attribute_values_[term]));
    }
  }
  if (facts.empty()) {
    reject("{} is [{}], so its axis {} must be {}{}, but is {}", spec.name, join(spec.shape, ", "), product.axis,
           axis.terms.empty() ? "" : "a multiple of ", axis.factor, product.size);
  }
  reject("{} is [{}] with {} = {}, but {}; make them agree", spec.name, join(spec.shape, ", "),
         spec.shape[product.axis], product.size, join(facts, " and "));
}

const OpBinder::ProductReading* OpBinder::solve_products(Readings& readings) const {
  const ProductReading* unsolved = nullptr;
  for (const ProductReading& product : std::span(readings.products.data(), readings.product_count)) {
    const PortAxis& axis = product.port->axes[product.axis];
    std::int64_t known = axis.factor;
    std::size_t unknown = 0;
    std::size_t unknowns = 0;
    for (const std::size_t term : axis.terms) {
      const std::int64_t value = readings.values[term] != kUnread ? readings.values[term] : attribute_values_[term];
      if (value == kUnread) {
        unknown = term;
        ++unknowns;
      } else if (__builtin_mul_overflow(known, value, &known)) {
        reject_product(product, readings);
      }
    }
    if (unknowns == 0 || known == 0 ? product.size != known : product.size % known != 0)
      reject_product(product, readings);
    if (unknowns > 1) unsolved = &product;
    if (unknowns != 1 || known == 0) continue;
    readings.values[unknown] = product.size / known;
    readings.sources[unknown] = product.port;
  }
  return unsolved;
}

void OpBinder::read_sizes(const Readings& readings, CallSlots& slots) const {
  const Schema& schema = op_->schema();
  const std::int64_t* read = readings.values.data() + schema.statics.size();
  for (std::size_t index = 0; index < schema.sizes.size(); ++index) {
    const SizeSpec& spec = schema.sizes[index];
    std::int64_t size = read[index];
    if (size == kUnread && !spec.same_as.empty())
      size = read[find_named(schema.sizes, spec.same_as) - schema.sizes.data()];
    spec.check(slots[kFirstSizeSlot + index] = size == kUnread ? spec.example : size);
  }
}

const OpBinder::Specialised& OpBinder::specialise(const Readings& readings) {
  const auto& statics = op_->schema().statics;
  const std::span<const std::int64_t> key(readings.values.data(), statics.size());
  const Lock lock(mutex_);
  if (const auto known = by_statics_.find(key); known != by_statics_.end()) return known->second;

  Params params = attributes_;
  for (std::size_t index = 0; index < statics.size(); ++index) {
    if (key[index] == kUnread) continue;
    const ParamSpec& spec = statics[index];
    const std::string& tensor = readings.sources[index]->spec.name;
    const Value read = within(tensor, [&] {
      return spec.check(spec.kind == ParamSpec::Kind::dtype ? Value(static_cast<DType>(key[index])) : key[index]);
    });
    if (const auto [entry, is_new] = params.emplace(spec.name, read); !is_new && spec.check(entry->second) != read) {
      reject("the op was made with {0}={1}, but the tensor {2} makes it {0}={3}", spec.name, entry->second.text(),
             tensor, read.text());
    }
  }
  const Problem problem = Problem::make(op_, params);
  op_->check(problem.statics);
  Specialised specialised{std::make_shared<Dispatcher>(engine_, problem),
                          op_->requirements(OpScope(*op_, problem.statics))};
  return by_statics_.emplace(std::vector(key.begin(), key.end()), std::move(specialised)).first->second;
}

std::size_t OpBinder::position_of(std::string_view tensor) const {
  const auto port =
      std::find_if(ports_.begin(), ports_.end(), [&](const Port& each) { return each.spec.name == tensor; });
  if (port != ports_.end()) return static_cast<std::size_t>(port - ports_.begin());
  Strings known;
  for (const Port& each : ports_) known.push_back(each.spec.name);
  reject("{}", unknown_name("tensor", tensor, known));
}

const OpBinder::Specialised& OpBinder::read_call(List<NamedTensor> tensors, CallSlots& slots) {
  return within(op_->name(), [&]() -> const Specialised& {
    Readings readings;
    std::fill_n(readings.values.begin(), names_.size(), kUnread);
    std::array<const NamedTensor*, kMostPorts> by_port{};
    for (const NamedTensor& tensor : tensors) {
      if (std::exchange(by_port[position_of(tensor.name)], &tensor) != nullptr) {
        reject("{} is given twice; keep one", tensor.name);
      }
    }
    std::array<Footprint, kMostPorts> footprints;
    std::size_t footprint_count = 0;
    for (std::size_t position = 0; position < ports_.size(); ++position) {
      const Port& port = ports_[position];
      const NamedTensor* given = by_port[position];
      if (port.flag) {
        readings.values[*port.flag] = given != nullptr ? 1 : 0;
        readings.sources[*port.flag] = &port;
      } else if (given == nullptr) {
        reject("the tensor {} [{}] is missing", port.spec.name, join(port.spec.shape, ", "));
      }
      if (given == nullptr) continue;
      read_tensor(port, given->tensor, readings, slots);
      footprints[footprint_count++] = Footprint::of(*given, port.spec.role != Role::in);
    }
    const ProductReading* unsolved = solve_products(readings);
    read_sizes(readings, slots);
    const Specialised& found = specialise(readings);  // It may name the missing tensor that left a product unsolved.
    if (unsolved != nullptr) {
      reject("no tensor says how {} of {} splits; give one of its factors as an attribute",
             unsolved->port->spec.shape[unsolved->axis], unsolved->port->spec.name);
    }
    for (const auto& [test, complaint] : found.requirements) {
      if (test.evaluate(slots.data()) == 0) reject("{}", complaint);
    }
    reject_overlaps({footprints.data(), footprint_count});
    return found;
  });
}

std::shared_ptr<const BoundOp> OpBinder::bind(List<NamedTensor> tensors, CUstream stream) {
  CallSlots slots{};
  const Specialised& specialised = read_call(tensors, slots);
  const Device& device = Driver::get().device_of(stream);
  slots[kSmCountSlot] = device.sm_count;
  const ReadyPlan& ready = specialised.dispatcher->find(device, slots.data(), stream);
  return std::make_shared<const BoundOp>(op_->name(), std::shared_ptr<const ReadyPlan>(specialised.dispatcher, &ready),
                                         slots);
}

void OpBinder::run_on_cpu(List<NamedTensor> tensors) {
  CallSlots slots{};
  const Specialised& specialised = read_call(tensors, slots);
  for (const auto& [name, tensor] : tensors) {
    if (tensor.data() != nullptr || std::ranges::count(tensor.shape(), 0) > 0) continue;
    reject("{}: {} has no data; give it host memory", op_->name(), name);
  }
  op_->run_on_cpu(specialised.dispatcher->problem().statics, slots);
}

std::int64_t OpBinder::width(std::string_view tensor) const {
  return within(op_->name(), [&] {
    const Port& port = ports_[position_of(tensor)];
    std::int64_t size = port.axes.back().factor;
    for (const std::size_t term : port.axes.back().terms) {
      if (attribute_values_[term] == kUnread) {
        reject("{} is [{}], and no attribute gives {}; each call's tensors do", tensor, join(port.spec.shape, ", "),
               names_[term]);
      }
      size *= attribute_values_[term];
    }
    return size;
  });
}

}  // namespace warpkiln::detail
