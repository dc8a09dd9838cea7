#include "network/bound_model.hpp"

#include <bit>

namespace warpkiln::detail {

using network::Buffer;
using network::kNone;
using network::Task;

std::int64_t BoundModel::check_run(CUstream stream, Memory workspace) const {
  raise_reported_index();  // Only here, so that a report never stops a run halfway.
  const auto address = std::bit_cast<std::int64_t>(workspace.data);
  within(model_->network().origin(), [&] {
    model_->require_own_gpu(stream);
    if (!call_.without_data.empty()) reject("{} was bound with no data; bind it to its memory", call_.without_data);
    if (workspace_bytes() == 0) return;
    if (address == 0 || workspace.bytes < workspace_bytes()) {
      reject("it needs {} bytes of workspace, but was given {}; ask the call for workspace_bytes()", workspace_bytes(),
             address == 0 ? 0 : workspace.bytes);
    }
    if (address % network::kAlignment != 0) reject("the workspace must be aligned to {} bytes", network::kAlignment);
  });
  return address;
}

std::int64_t BoundModel::address_of(const network::Use& use, std::int64_t workspace) const {
  const Buffer& buffer = schedule_->buffers[use.buffer];
  if (buffer.home == Buffer::Home::host) return call_.addresses[buffer.host_tensor] + use.offset;
  return (buffer.home == Buffer::Home::weights ? model_->weights_address() : workspace) + buffer.offset + use.offset;
}

LaunchOrder BoundModel::launch(const Task& task, CUstream stream, std::int64_t workspace, LaunchOrder order) const {
  if (task.copied_bytes) {
    const auto address = [&](std::size_t use) {
      return static_cast<CUdeviceptr>(address_of(task.uses[use], workspace));
    };
    if (const auto bytes = static_cast<std::size_t>(*task.copied_bytes); bytes > 0) {
      const ContextScope scope(stream);
      Driver::get().check(Driver::get().copy(address(1), address(0), bytes, stream), "copying on the GPU");
    }
    return order;
  }
  const BoundOp& bound = *task.call->bound;
  BoundOp::Relocation at{bound.slots(), workspace + task.scratch, std::nullopt, order};
  if (task.packed) at.prepared = model_->weights_address() + *task.packed;
  for (const network::Use& use : task.uses) at.slots[use.slot] = address_of(use, workspace);
  network::within_node(model_->network().flow().nodes[task.node].name, [&] { bound.run_at(stream, at); });
  return at.order;
}

void BoundModel::enqueue_tasks(CUstream stream, const SideStream* side, std::int64_t workspace) const {
  const std::vector<network::Node>& nodes = model_->network().flow().nodes;
  // For each lane, how many of its latest tasks may still be running, if that is known.
  std::array<std::size_t, 2> running{kNone, kNone};
  for (const Task& task : schedule_->tasks) {
    CUstream own = side != nullptr && task.lane == network::kSideLane ? side->get() : stream;
    std::size_t& count = running[task.lane];
    if (side != nullptr && task.awaited_event != kNone) side->wait(task.awaited_event, own);
    const LaunchOrder order =
        launch(task, own, workspace, count <= task.unrelated ? LaunchOrder::after_unrelated_launches() : LaunchOrder());
    if (side != nullptr && task.signalled_event != kNone) side->signal(task.signalled_event, own);
    // Only the library's kernels are known to keep the rules of LaunchOrder.
    if (task.copied_bytes || nodes[task.node].kind != network::Node::Kind::op) {
      count = kNone;
    } else if (order.has_waited()) {
      count = 1;
    } else if (count != kNone) {
      ++count;
    }
  }
}

void BoundModel::enqueue(CUstream stream, SideStream& side, std::int64_t workspace) const {
  const auto follow = [&](CUstream leader, CUstream follower) {
    side.signal(0, leader);
    side.wait(0, follower);
  };
  side.reserve_events(schedule_->events);
  follow(stream, side.get());
  try {
    enqueue_tasks(stream, &side, workspace);
  } catch (...) {
    follow(side.get(), stream);  // The host may free its memory once its own stream is done.
    throw;
  }
  follow(side.get(), stream);
}

void BoundModel::run(CUstream stream, Memory workspace) const {
  const std::int64_t address = check_run(stream, workspace);
  if (schedule_->events == 0) return enqueue_tasks(stream, nullptr, address);
  BuiltModel::SideLane& side = model_->side_lane(stream);
  const ContextScope scope(stream);
  const Lock lock(side.mutex);
  enqueue(stream, side.stream, address);
}

Graph BoundModel::capture(CUstream stream, Memory workspace) {
  const std::int64_t address = check_run(stream, workspace);
  const Lock lock(mutex_);
  if (!graph_ || graph_workspace_ != address) {
    const WorkStream own(stream);
    SideStream side;
    graph_ = Graph(own, [&] {
      schedule_->events == 0 ? enqueue_tasks(own.get(), nullptr, address) : enqueue(own.get(), side, address);
    });
    graph_workspace_ = address;
  }
  return *graph_;
}

void BoundModel::replay(CUstream stream, Memory workspace) {
  if (is_capturing(stream)) return run(stream, workspace);
  const Graph graph = capture(stream, workspace);
  const ContextScope scope(stream);
  const Lock lock(mutex_);  // The driver's graphs are not safe to use from two threads at once.
  graph.replay(stream);
}

std::vector<NodeTime> BoundModel::profile(CUstream stream, Memory workspace) const {
  const std::int64_t address = check_run(stream, workspace);
  if (is_capturing(stream)) reject("a profile waits for its stream, so it cannot be captured; call run");
  const ContextScope scope(stream);
  std::vector<Event> marks{Event(stream)};
  for (const Task& task : schedule_->tasks) {
    launch(task, stream, address, {});
    marks.emplace_back(stream);
  }
  synchronise(stream);

  const std::vector<network::Node>& nodes = model_->network().flow().nodes;
  std::map<std::size_t, NodeTime> by_node;
  for (std::size_t index = 0; index < schedule_->tasks.size(); ++index) {
    const Task& task = schedule_->tasks[index];
    NodeTime& time = by_node[task.node];
    time.node = task.node == kNone ? "(outputs)" : nodes[task.node].name;
    time.op = task.node == kNone ? "copy" : nodes[task.node].op;
    time.runs += task.call || task.node == kNone ? 1 : 0;
    time.microseconds += marks[index].microseconds_until(marks[index + 1]);
  }
  std::vector<NodeTime> times;
  for (auto& [node, time] : by_node) times.push_back(std::move(time));
  return times;
}

}  // namespace warpkiln::detail
