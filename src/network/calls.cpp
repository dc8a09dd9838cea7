#include "network/calls.hpp"

#include <bit>
#include <future>
#include <map>
#include <set>
#include <utility>

#include "cuda/resources.hpp"
#include "network/unrolling.hpp"

namespace warpkiln::detail::network {
namespace {

/// What a task's plan can depend on, of one tensor. Buffers are aligned, so its offset gives its alignment.
struct Layout {
  SizeValues shape;
  SizeValues strides;
  std::int64_t misalignment;
};

const ArgumentSpec& argument_named(const Dispatcher& kernel, std::string_view name) {
  const auto& definition = static_cast<const TemplateDefinition&>(*kernel.problem().definition);
  return *find_named(definition.kernel().manifest.signature.arguments, name);
}

class CallReader {
 public:
  CallReader(const LoweredNetwork& network, Schedule& schedule) : network_(network), schedule_(schedule) {}

  void read(Task& task) {
    const Callee& callee = network_.callee(task.node);
    key_ = task.arguments;
    key_.push_back(static_cast<std::int64_t>(network_.callee_index(task.node)));
    const Task* earlier = std::exchange(latest_of_node_[task.node], &task);
    bool repeats = earlier != nullptr && earlier->arguments == task.arguments;
    for (std::size_t position = 0; position < task.uses.size(); ++position) {
      Use& use = task.uses[position];
      const std::string& port = use.operand->port;
      use.slot = earlier != nullptr ? earlier->uses[position].slot
                 : callee.op        ? callee.op->slot_of(port)
                                    : argument_named(*callee.kernel, port).slot;
      repeats = repeats && misalignment_of(use) == misalignment_of(earlier->uses[position]);
    }
    // Shapes and strides are the same in every step of a loop.
    task.call = repeats ? earlier->call : call_of(task, callee);
  }

 private:
  std::int64_t misalignment_of(const Use& use) const {
    return (schedule_.buffers[use.buffer].offset + use.offset) % kAlignment;
  }

  std::shared_ptr<SharedCall> call_of(const Task& task, const Callee& callee) {
    const std::int64_t* sizes = schedule_.sizes.data();
    for (const Use& use : task.uses) {
      const View& view = use.operand->view;
      key_.insert(key_.end(), {static_cast<std::int64_t>(use.slot), static_cast<std::int64_t>(view.dtype()),
                               misalignment_of(use), std::ssize(view.shape)});
      for (const Expr& size : view.shape) key_.push_back(size.evaluate(sizes));
      for (const Expr& stride : view.strides) key_.push_back(stride.evaluate(sizes));
    }
    std::shared_ptr<SharedCall>& call = known_[key_];
    if (call) return call;
    layouts_.clear();
    for (const Use& use : task.uses) {
      const View& view = use.operand->view;
      layouts_.push_back({evaluate(view.shape, sizes), evaluate(view.strides, sizes), misalignment_of(use)});
    }
    call = schedule_.calls.emplace_back(std::make_shared<SharedCall>(SharedCall{task.node, callee.kernel, {}}));
    callee.op ? read_op(task, *callee.op, *call) : read_template(task, *call);
    return call;
  }

  /// Far enough apart that no two overlap.
  std::int64_t stand_in_address(std::size_t position) const {
    return (static_cast<std::int64_t>(position + 1) << 48) + layouts_[position].misalignment;
  }

  void read_op(const Task& task, OpBinder& op, SharedCall& call) const {
    std::vector<NamedTensor> tensors;
    for (const Use& use : task.uses) {
      const Layout& layout = layouts_[tensors.size()];
      const auto* address = std::bit_cast<const void*>(stand_in_address(tensors.size()));
      tensors.push_back({use.operand->port, {address, use.operand->dtype(), layout.shape, layout.strides}});
    }
    call.dispatcher = op.read(tensors, call.slots);
  }

  void read_template(const Task& task, SharedCall& call) const {
    const auto& definition = static_cast<const TemplateDefinition&>(*call.dispatcher->problem().definition);
    const std::vector<SizeSpec>& sizes = definition.schema().sizes;
    const std::vector<DType> types = definition.argument_types(call.dispatcher->problem().statics);
    auto value = task.arguments.begin();
    for (const auto& [name, argument] : network_.flow().nodes[task.node].arguments) {
      const std::int64_t given = *value++;
      if (const SizeSpec* size = find_named(sizes, name)) {
        size->check(call.slots[kFirstSizeSlot + static_cast<std::size_t>(size - sizes.data())] = given);
        continue;
      }
      const ArgumentSpec& spec = argument_named(*call.dispatcher, name);
      const DType dtype =
          types[static_cast<std::size_t>(&spec - definition.kernel().manifest.signature.arguments.data())];
      const bool needs_converting = is_floating(dtype) && std::holds_alternative<Expr>(argument);
      call.slots[spec.slot] = needs_converting ? std::bit_cast<std::int64_t>(static_cast<double>(given)) : given;
    }
    for (std::size_t position = 0; position < task.uses.size(); ++position) {
      call.slots[task.uses[position].slot] = stand_in_address(position);
    }
  }

  const LoweredNetwork& network_;
  Schedule& schedule_;
  std::map<SizeValues, std::shared_ptr<SharedCall>> known_;
  std::vector<const Task*> latest_of_node_ = std::vector<const Task*>(network_.flow().nodes.size());
  SizeValues key_;
  std::vector<Layout> layouts_;
};

/// An op's binder has checked its tensors. Only a template's plan says what its buffers must hold.
void check_template_buffers(const Node& node, const SharedCall& call, const SizeValues& sizes) {
  for (const ArgumentSpec& spec : call.bound->ready().plan.steps.front().signature.arguments) {
    if (!spec.pointer || spec.used.evaluate(call.slots.data()) == 0) continue;
    const auto output = std::ranges::find(node.outputs, spec.name, &Operand::port);
    const Operand* given = output != node.outputs.end() ? &*output : node.input(spec.name);
    if (given == nullptr) {
      reject("{} needs {}; give {}", node.op, spec.name,
             spec.role == Role::out ? fmt::format("the attribute {}.shape", spec.name) : "that tensor");
    }
    const std::int64_t held = given->view.elements().evaluate(sizes.data());
    const std::int64_t needed = spec.size ? spec.size->evaluate(call.slots.data()) : 0;
    if (held >= needed) continue;
    reject("{} has {} elements, but `{}` is {}; give a larger tensor or smaller sizes", spec.name, held,
           spec.size->text(), needed);
  }
}

/// Some launches mention a weight that they read only if it was not packed, so each argument is tried with two
/// addresses.
Accesses::Slots read_when_prepared(const Plan& plan, const Accesses::Slots& packed_from, CallSlots slots) {
  if (plan.prepared_slot) slots[*plan.prepared_slot] = 1;
  Accesses::Slots read = ~packed_from;
  for (const Step& step : plan.steps) {
    if (step.prepares || (step.accesses.touched & packed_from).none()) continue;
    for (const Expression& input : step.inputs) {
      const std::int64_t before = input.evaluate(slots.data());
      for (const std::size_t slot : input.slots()) {
        if (read[slot]) continue;
        slots[slot] += kAlignment;
        read[slot] = input.evaluate(slots.data()) != before;
        slots[slot] -= kAlignment;
      }
    }
  }
  return read;
}

/// It only has to tell long chains of nodes from short ones.
double estimated_seconds(const SharedCall& call) {
  constexpr double kLaunch = 3e-6;
  constexpr double kFlopsPerSecond = 3e14;
  constexpr double kBytesPerSecond = 2e12;
  const Problem& problem = call.dispatcher->problem();
  const auto* op = dynamic_cast<const OpDefinition*>(problem.definition.get());
  const Cost cost = op ? op->cost(problem.params(call.dispatcher->request_for(call.slots.data()).sizes)) : Cost();
  return kLaunch * static_cast<double>(call.bound->ready().plan.steps.size()) +
         std::max(cost.flops / kFlopsPerSecond, cost.bytes / kBytesPerSecond);
}

std::size_t compile_effort(const Definition& definition) {
  std::size_t most = 0;
  for (const auto& kernel : definition.templates()) most = std::max(most, kernel->program.compile_effort());
  return most;
}

template <class FindPlan>
void bind_calls(const LoweredNetwork& network, Schedule& schedule, const FindPlan& find_plan) {
  for (std::size_t index = 0; index < schedule.calls.size(); ++index) {
    SharedCall& call = *schedule.calls[index];
    const Node& node = network.flow().nodes[call.first_node];
    within_node(node.name, [&] {
      call.bound.emplace(call.dispatcher->problem().definition->name(), find_plan(call, index), call.slots);
      if (node.kind == Node::Kind::kernel) check_template_buffers(node, call, schedule.sizes);
      const Plan& plan = call.bound->ready().plan;
      for (const Step& step : plan.steps) {
        if (step.prepares) call.packed_from |= step.accesses.touched;
      }
      call.read_when_prepared = read_when_prepared(plan, call.packed_from, call.slots);
      call.seconds = estimated_seconds(call);
    });
  }
}

}  // namespace

void read_calls(const LoweredNetwork& network, Schedule& schedule) {
  CallReader reader(network, schedule);
  for (Task& task : schedule.tasks) {
    if (!task.copied_bytes) within_node(network.flow().nodes[task.node].name, [&] { reader.read(task); });
  }
}

void load_calls(const LoweredNetwork& network, Schedule& schedule, CUstream stream, bool borrows_plans) {
  Engine& engine = network.engine();
  const Device& device = Driver::get().device_of(stream);
  // Tuning needs the GPU to itself, and another thread's load could spoil a capture.
  const bool in_parallel =
      engine.settings().tune != TuneMode::on_demand && !WorkerPool::is_worker_thread() && !is_capturing(stream);
  std::vector<std::future<const ReadyPlan*>> loads(schedule.calls.size());
  std::vector<const ReadyPlan*> at_hand(loads.size());
  for (std::size_t index = 0; index < loads.size(); ++index) {
    const std::shared_ptr<SharedCall>& call = schedule.calls[index];
    call->slots[kSmCountSlot] = device.sm_count;
    at_hand[index] = call->dispatcher->peek(device, call->slots.data());
    if (at_hand[index] == nullptr && borrows_plans)
      at_hand[index] = call->dispatcher->borrow(device, call->slots.data());
    if (!in_parallel || at_hand[index] != nullptr) continue;
    const auto load = [call, &device, context = ContextScope::context_of(stream)] {
      const ContextScope scope(context);
      return &call->dispatcher->find(device, call->slots.data(), nullptr);
    };
    loads[index] = engine.pool().submit(load, compile_effort(*call->dispatcher->problem().definition));
  }
  bind_calls(network, schedule, [&](const SharedCall& call, std::size_t index) {
    const ReadyPlan* ready = loads[index].valid() ? loads[index].get() : at_hand[index];
    if (ready == nullptr) ready = &call.dispatcher->find(device, call.slots.data(), stream);
    return std::shared_ptr<const ReadyPlan>(call.dispatcher, ready);
  });
}

void plan_calls(const LoweredNetwork& network, Schedule& schedule, const Target& target, int sm_count) {
  bind_calls(network, schedule, [&](SharedCall& call, std::size_t /*index*/) {
    call.slots[kSmCountSlot] = sm_count;
    const Problem& problem = call.dispatcher->problem();
    auto ready =
        std::make_shared<ReadyPlan>(ReadyPlan{plan_for(problem, call.slots, {target, network.engine().book()}), {}});
    ready->layout = PackedLayout::of(problem, ready->plan);
    return ready;
  });
}

bool has_current_plans(const Schedule& schedule, const Device& device) {
  return std::ranges::all_of(schedule.calls, [&](const auto& call) {
    return call->dispatcher->peek(device, call->slots.data()) == &call->bound->ready();
  });
}

Requests requests_of(const LoweredNetwork& network) {
  return within(network.origin(), [&] {
    Schedule schedule = unroll(network, network.flow().examples);
    read_calls(network, schedule);
    Requests requests;
    std::set<std::string> seen;
    for (const auto& call : schedule.calls) {
      Request request = call->dispatcher->request_for(call->slots.data());
      if (seen.insert(request.problem->describe(request.sizes)).second) requests.push_back(std::move(request));
    }
    return requests;
  });
}

}  // namespace warpkiln::detail::network
