#include "tuner/workbench.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.hpp"
#include "launch/op_binder.hpp"
#include "launch/step_launch.hpp"
#include "tuner/saved_outputs.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::size_t kGuardBytes = 4096;
constexpr double kMostCopies = 128;
constexpr double kCachesToCover = 3;
constexpr std::size_t kDownloadBytes = std::size_t{32} << 20;
constexpr std::size_t kFilteredBytes = std::size_t{256} << 10;

/// One copy of a buffer with its guards.
std::size_t pitch_of(const TestBuffer& buffer) {
  return (buffer.misalignment + buffer.bytes() + 3 * kGuardBytes - 1) / kGuardBytes * kGuardBytes;
}

}  // namespace

Workbench::Workbench(Engine& engine, Problem problem, const CallSlots& slots, TuneOptions options, Purpose purpose,
                     CUstream like, Draw draw)
    : engine_(engine),
      problem_(std::move(problem)),
      options_(std::move(options)),
      inputs_(draw.inputs),
      stream_(like),
      slots_(slots) {
  slots_[kSmCountSlot] = stream_.device().sm_count;
  buffers_ = make_test_buffers(problem_, plan(), slots_, options_.data, draw);
  if (purpose == Purpose::timing && options_.timing == TimingMode::rotate) {
    const double caches = std::max(traffic(), 1.0) / static_cast<double>(l2_cache_bytes(stream_.device()));
    // Data many times the cache's size evicts itself.
    copies_ =
        static_cast<std::size_t>(std::clamp(std::ceil(kCachesToCover / caches), caches > 40 ? 1.0 : 2.0, kMostCopies));
  }
  for (const TestBuffer& buffer : buffers_) memory_.emplace_back(copies_ * pitch_of(buffer), options_);
  reset_all();
}

// A host's allocator may hand the memory straight to another stream.
Workbench::~Workbench() { stream_.is_healthy(); }

double Workbench::traffic() const {
  double bytes = 0;
  for (const TestBuffer& buffer : buffers_) {
    bytes += static_cast<double>(buffer.bytes()) * (buffer.role == Role::inout ? 2 : 1);
  }
  return bytes;
}

const DeviceBuffer& Workbench::memory_of(const TestBuffer& buffer) const {
  return memory_[static_cast<std::size_t>(&buffer - buffers_.data())];
}

CUdeviceptr Workbench::address(const TestBuffer& buffer, std::size_t copy) const {
  return memory_of(buffer).address() + copy * pitch_of(buffer) + kGuardBytes + buffer.misalignment;
}

CallSlots Workbench::slots_of_copy(std::size_t copy) const {
  CallSlots slots = slots_;
  for (const TestBuffer& buffer : buffers_) slots[buffer.slot] = static_cast<std::int64_t>(address(buffer, copy));
  return slots;
}

Plan Workbench::plan(std::map<std::size_t, Params> trial_configs) const {
  return plan_for(problem_, slots_, {target_of(stream_.device()), engine_.book(), false, std::move(trial_configs)});
}

Plan Workbench::default_plan() const {
  const Step step = plan().steps.front();
  const ConfigSpace unpinned(problem_.definition->templates().front(), step.space.statics(), step.space.target());
  return plan({{0, unpinned.default_config(step.sizes)}});
}

void Workbench::require_same_sizes(const Step& step) const {
  for (const ArgumentSpec& argument : step.signature.arguments) {
    if (!argument.pointer || argument.used.evaluate(slots_.data()) == 0) continue;
    const TestBuffer* buffer = find_named(buffers_, argument.name);
    if (buffer != nullptr && argument.size.value_or(0).evaluate(slots_.data()) <= buffer->elements()) continue;
    reject("the size of {} depends on a tunable, so configs cannot be compared; make it their largest", argument.name);
  }
}

Workbench::Runner Workbench::runner(Plan plan) {
  auto ready = std::make_shared<const ReadyPlan>(engine_.load(std::move(plan), stream_.get()));
  if (op_of(problem_) == nullptr) {
    require_same_sizes(ready->plan.steps.front());
    return [this, ready](std::size_t copy) {
      launch_step(*ready->kernels.front(), ready->plan.steps.front().signature, slots_of_copy(copy).data(),
                  stream_.get());
    };
  }
  const std::string& name = problem_.definition->name();
  workspace(BoundOp(name, ready, slots_).workspace_bytes());
  return [this, ready, &name](std::size_t copy) {
    BoundOp(name, ready, slots_of_copy(copy)).run(stream_.get(), workspace_.memory());
  };
}

Workbench::Runner Workbench::prepared_runner(Plan plan) {
  auto ready = std::make_shared<const ReadyPlan>(engine_.load(plan, stream_.get()));
  runner(std::move(plan))(0);
  return [this, ready](std::size_t copy) {
    const BoundOp call(problem_.definition->name(), ready, slots_of_copy(copy));
    const auto scratch = static_cast<std::int64_t>(workspace_.address());
    BoundOp::Relocation at{call.slots(), scratch, scratch + static_cast<std::int64_t>(call.scratch_bytes())};
    call.run_at(stream_.get(), at);
  };
}

Workbench::Runner Workbench::step_runner(Plan plan, std::size_t position) {
  if (plan.steps.size() == 1) return runner(std::move(plan));
  auto ready = std::make_shared<const ReadyPlan>(engine_.load(plan, stream_.get()));
  const Runner whole = runner(std::move(plan));
  for (std::size_t copy = 0; copy < copies_; ++copy) whole(copy);
  return [this, ready, position](std::size_t copy) {
    BoundOp(problem_.definition->name(), ready, slots_of_copy(copy))
        .run_step(stream_.get(), workspace_.memory(), position);
  };
}

std::size_t Workbench::workspace_bytes(Plan plan) const {
  const auto ready = std::make_shared<const ReadyPlan>(engine_.load(std::move(plan), stream_.get()));
  return BoundOp(problem_.definition->name(), ready, slots_).workspace_bytes();
}

std::shared_ptr<const BoundOp> Workbench::bind_as_host() const {
  std::vector<NamedTensor> tensors;
  for (const TestBuffer& buffer : buffers_) {
    tensors.push_back(
        {buffer.name, {std::bit_cast<void*>(address(buffer, 0)), buffer.dtype, buffer.shape, buffer.strides}});
  }
  const auto op = std::static_pointer_cast<const OpDefinition>(problem_.definition);
  return OpBinder(engine_.shared_from_this(), op, problem_.params()).bind(tensors, stream_.get());
}

Memory Workbench::workspace(std::size_t bytes) {
  if (bytes > workspace_.bytes()) {
    stream_.wait();
    workspace_ = DeviceBuffer(bytes, options_);
  }
  stream_.fill(workspace_.address(), kPoison, workspace_.bytes());
  return workspace_.memory();
}

void Workbench::reset() const {
  stream_.fill(workspace_.address(), kPoison, workspace_.bytes());
  for (const TestBuffer& buffer : buffers_) {
    stream_.fill(memory_of(buffer).address(), kPoison, pitch_of(buffer));
    if (buffer.pattern.empty()) continue;
    stream_.upload(address(buffer, 0), buffer.pattern.data(), buffer.pattern.size());
    stream_.repeat(address(buffer, 0), buffer.pattern.size(), buffer.bytes());
  }
  write_saved_outputs();
}

void Workbench::write_saved_outputs() const {
  auto forward = forward_for_saved(engine_, problem_, slots_of_copy(0));
  if (!forward) return;
  std::vector<DeviceBuffer> unsaved;
  for (const auto& [slot, bytes] : forward->unsaved) {
    forward->slots.at(slot) = static_cast<std::int64_t>(unsaved.emplace_back(bytes, options_).address());
  }
  Plan plan = plan_for(forward->problem, forward->slots, {target_of(stream_.device()), engine_.book()});
  const BoundOp call(forward->problem.definition->name(),
                     std::make_shared<const ReadyPlan>(engine_.load(std::move(plan), stream_.get())), forward->slots);
  const DeviceBuffer scratch(call.workspace_bytes(), options_);
  call.run(stream_.get(), scratch.memory());
  stream_.wait();
}

void Workbench::reset_all() const {
  reset();
  for (const TestBuffer& buffer : buffers_) {
    stream_.repeat(memory_of(buffer).address(), pitch_of(buffer), memory_of(buffer).bytes());
  }
}

std::optional<std::string> Workbench::breached_guard() const {
  std::string guard(kGuardBytes, '\0');
  for (const TestBuffer& buffer : buffers_) {
    for (const CUdeviceptr start : {address(buffer, 0) - kGuardBytes, address(buffer, 0) + buffer.bytes()}) {
      stream_.download(guard.data(), start, guard.size());
      if (guard.find_first_not_of(static_cast<char>(kPoison)) != std::string::npos) return buffer.name;
    }
  }
  return std::nullopt;
}

void Workbench::download(const TestBuffer& buffer, const std::function<void(std::string_view, std::int64_t)>& take,
                         const PieceFilter& wanted) const {
  std::string piece(std::min(buffer.bytes(), wanted ? kFilteredBytes : kDownloadBytes), '\0');
  for (std::size_t done = 0; done < buffer.bytes(); done += piece.size()) {
    piece.resize(std::min(piece.size(), buffer.bytes() - done));
    const auto first = static_cast<std::int64_t>(done / size_of(buffer.dtype));
    if (wanted && !wanted(first, static_cast<std::int64_t>(piece.size() / size_of(buffer.dtype)))) continue;
    stream_.download(piece.data(), address(buffer, 0) + done, piece.size());
    take(piece, first);
  }
}

}  // namespace warpkiln::detail
