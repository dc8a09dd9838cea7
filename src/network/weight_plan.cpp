#include "network/weight_plan.hpp"

#include <algorithm>

namespace warpkiln::detail::network {
namespace {

/// The same for two tasks exactly when they pack the same bytes; nothing if it packs none, or any that are no weights.
std::optional<SizeValues> packing_key(const Schedule& schedule, const Task& task) {
  if (!task.call || task.call->bound->prepared_bytes() == 0) return std::nullopt;
  SizeValues key{static_cast<std::int64_t>(task.call->bound->ready().layout.id)};
  for (const Use& use : task.uses) {
    if (!task.call->packed_from[use.slot]) continue;
    const Buffer& buffer = schedule.buffers[use.buffer];
    if (buffer.home != Buffer::Home::weights) return std::nullopt;
    key.insert(key.end(), {static_cast<std::int64_t>(use.slot), static_cast<std::int64_t>(buffer.storage), use.offset});
    for (const Expr& stride : use.operand->view.strides) key.push_back(stride.evaluate(schedule.sizes.data()));
  }
  return key;
}

/// Whether each storage may be read in other views, or at other places, than the example sizes show.
std::vector<bool> find_varying_reads(const Dataflow& flow) {
  std::vector<bool> varies(flow.storages.size());
  std::vector<bool> slot_varies(flow.size_names.size(), true);  // Those of the open loops follow.
  const auto is_fixed = [&](const Expr& value) {
    return std::ranges::none_of(value.slots(), [&](std::size_t slot) { return slot_varies[slot]; });
  };
  for (const Node& node : flow.nodes) {
    for (const auto& [port, storage, view, replaces] : node.inputs) {
      if (node.kind != Node::Kind::op || !is_fixed(view.address.value()) || !is_fixed(view.elements())) {
        varies[storage] = true;
      }
    }
    if (node.kind == Node::Kind::loop) slot_varies.push_back(!is_fixed(std::get<Expr>(node.arguments.at("count"))));
    if (node.kind == Node::Kind::end_loop) slot_varies.pop_back();
  }
  return varies;
}

}  // namespace

WeightPlan::WeightPlan(const Dataflow& flow, const Schedule& example) : offsets_(flow.storages.size()) {
  std::vector<bool> is_kept = find_varying_reads(flow);
  for (const Task& task : example.tasks) {
    std::optional<SizeValues> key = packing_key(example, task);
    Packing packing{task.call, {}, bytes_};
    for (Use use : task.uses) {
      use.buffer = example.buffers[use.buffer].storage;
      const bool is_packed = key && task.call->packed_from[use.slot];
      if (is_packed) packing.uses.push_back(use);
      // Whether a vector is folded into a matrix may depend on the sizes, and vectors are small.
      if (!is_packed || task.call->read_when_prepared[use.slot] || use.operand->shape().size() < 2) {
        is_kept[use.buffer] = true;
      }
    }
    if (!key || !packings_by_key_.try_emplace(*std::move(key), packings_.size()).second) continue;
    bytes_ += static_cast<std::int64_t>(task.call->bound->prepared_bytes());
    packings_.push_back(std::move(packing));
  }
  for (std::size_t storage = 0; storage < flow.storages.size(); ++storage) {
    if (flow.storages[storage].kind != Storage::Kind::weight || !is_kept[storage]) continue;
    offsets_[storage] = bytes_;
    bytes_ += round_up(flow.storages[storage].bytes().evaluate(nullptr), kAlignment);
  }
}

void WeightPlan::apply(const Dataflow& flow, Schedule& schedule) const {
  for (Buffer& buffer : schedule.buffers) {
    if (buffer.home == Buffer::Home::weights) buffer.offset = offsets_[buffer.storage].value_or(0);
  }
  for (Task& task : schedule.tasks) {
    if (!task.call) continue;
    const std::optional<SizeValues> key = packing_key(schedule, task);
    const auto packing = key ? packings_by_key_.find(*key) : packings_by_key_.end();
    if (packing != packings_by_key_.end()) task.packed = packings_[packing->second].offset;
    const BoundOp& bound = *task.call->bound;
    task.scratch_bytes = static_cast<std::int64_t>(bound.scratch_bytes() + (task.packed ? 0 : bound.prepared_bytes()));
    for (const Use& use : task.uses) {
      const Buffer& buffer = schedule.buffers[use.buffer];
      if (buffer.home != Buffer::Home::weights || offsets_[buffer.storage]) continue;
      if (task.packed && !task.call->read_when_prepared[use.slot]) continue;
      reject("node '{}': at these sizes it cannot use {} as it was packed; build the network with them as its examples",
             flow.nodes[task.node].name, flow.storages[buffer.storage].name);
    }
  }
}

}  // namespace warpkiln::detail::network
