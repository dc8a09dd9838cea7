#include "network/unrolling.hpp"

#include <bit>
#include <numeric>

#include "warpkiln/tensor.hpp"

namespace warpkiln::detail::network {
namespace {

class Unroller {
 public:
  Unroller(const LoweredNetwork& network, const SizeValues& sizes, SizeValues misalignments)
      : network_(network), flow_(network.flow()), misalignments_(std::move(misalignments)), slots_(sizes) {
    misalignments_.resize(network.host_tensors().size());
    slots_.resize(sizes.size() + limits::kLoopDepth);
    schedule_.sizes = sizes;
  }

  Schedule run() {
    require_few_steps();
    for (std::size_t storage = 0; storage < flow_.storages.size(); ++storage) {
      const Storage::Kind kind = flow_.storages[storage].kind;
      if (kind == Storage::Kind::input) move_to_host(add_buffer(storage), storage);
      if (kind == Storage::Kind::weight) schedule_.buffers[add_buffer(storage)].home = Buffer::Home::weights;
    }
    add_body(0, 0);
    if (network_.options().reuse_memory) work_in_place();
    place_outputs();
    return std::move(schedule_);
  }

 private:
  struct Place {
    std::size_t buffer = kNone;
    std::int64_t offset = 0;
  };

  std::int64_t value_of(const Expr& expression) const { return expression.evaluate(slots_.data()); }
  std::int64_t count_of(const Node& loop) const { return value_of(std::get<Expr>(loop.arguments.at("count"))); }

  /// Also finds the end of each loop.
  void require_few_steps() {
    std::vector<std::pair<std::size_t, double>> open{{kNone, 1}};  // Each loop, and how often its body runs.
    double steps = 0;
    for (std::size_t index = 0; index < flow_.nodes.size(); ++index) {
      const Node& node = flow_.nodes[index];
      if (node.kind == Node::Kind::loop) {
        open.emplace_back(index, open.back().second * static_cast<double>(std::max<std::int64_t>(count_of(node), 0)));
      }
      if ((steps += open.back().second) > limits::kNetworkSteps) {
        reject("node '{}': its loops make more than {} steps, which is the limit; run fewer in each call", node.name,
               limits::kNetworkSteps);
      }
      if (node.kind != Node::Kind::end_loop) continue;
      loop_ends_[open.back().first] = index;
      open.pop_back();
    }
  }

  std::size_t add_buffer(std::size_t storage) {
    const Storage& described = flow_.storages[storage];
    for (const Expr& size : described.whole.shape) {
      if (value_of(size) < 0) reject("{} would have an axis of {}; check the sizes", described.name, value_of(size));
    }
    schedule_.buffers.push_back({.storage = storage, .bytes = value_of(network_.storage_bytes(storage))});
    return (places_[storage] = {schedule_.buffers.size() - 1}).buffer;
  }

  void move_to_host(std::size_t buffer, std::size_t host_tensor) {
    Buffer& moved = schedule_.buffers[buffer];
    moved.home = Buffer::Home::host;
    moved.host_tensor = host_tensor;
    moved.offset = misalignments_[host_tensor];
  }

  Place place_of(const Operand& operand) const {
    const Place& start = places_[operand.storage];
    return {start.buffer, start.offset + value_of(operand.view.address.value())};
  }

  void add_task(Task task) {
    for (const Use& use : task.uses) {
      Buffer& buffer = schedule_.buffers[use.buffer];
      buffer.last_user = schedule_.tasks.size();
      if (use.is_written && buffer.writer == kNone) buffer.writer = buffer.last_user;
    }
    schedule_.tasks.push_back(std::move(task));
  }

  void add_copy(std::size_t node, Place from, std::size_t to) {
    add_task({node, {{from.buffer, from.offset, nullptr, false}, {to, 0, nullptr, true}}, schedule_.buffers[to].bytes});
  }

  void add_launch(std::size_t index) {
    const Node& node = flow_.nodes[index];
    Task task{index};
    task.uses.reserve(node.inputs.size() + node.outputs.size());
    for (const Operand& output : node.outputs) task.uses.push_back({add_buffer(output.storage), 0, &output, true});
    for (const Operand& input : node.inputs) {
      const Place from = place_of(input);
      const auto updated = std::ranges::find(node.outputs, input.port, &Operand::port);
      if (updated == node.outputs.end()) {
        task.uses.push_back({from.buffer, from.offset, &input, false});
      } else {
        add_copy(index, from, places_[updated->storage].buffer);  // A template updates it in place.
      }
    }
    for (const auto& [name, argument] : node.arguments) {
      const Expr* whole = std::get_if<Expr>(&argument);
      task.arguments.push_back(whole ? value_of(*whole) : std::bit_cast<std::int64_t>(std::get<double>(argument)));
    }
    add_task(std::move(task));
  }

  /// The carried tensors only change their places: no step copies them.
  void carry(const std::vector<Operand>& from, const std::vector<Operand>& to) {
    std::vector<Place> next;
    for (const Operand& each : from) next.push_back(place_of(each));
    for (std::size_t index = 0; index < to.size(); ++index) places_[to[index].storage] = next[index];
  }

  void add_loop(std::size_t index, std::size_t depth) {
    const Node& loop = flow_.nodes[index];
    const Node& end = flow_.nodes[loop_ends_[index]];
    carry(loop.inputs, loop.outputs);
    for (std::int64_t step = 0, count = count_of(loop); step < count; ++step) {
      slots_[flow_.size_names.size() + depth] = step;
      add_body(index + 1, depth + 1);
      carry(end.inputs, loop.outputs);
    }
    carry(loop.outputs, end.outputs);
  }

  void add_body(std::size_t first, std::size_t depth) {
    for (std::size_t index = first; index < flow_.nodes.size(); ++index) {
      const Node& node = flow_.nodes[index];
      if (node.kind == Node::Kind::end_loop) return;
      if (node.kind == Node::Kind::loop) {
        add_loop(index, depth);
        index = loop_ends_[index];
      } else if (value_of(node.is_needed) != 0) {
        within_node(node.name, [&] { node.check ? node.check->enforce(slots_.data()) : add_launch(index); });
      }
    }
  }

  /// A host's tensor may be overwritten only if an output replaces it.
  bool may_overwrite(const Buffer& buffer) const {
    return buffer.home == Buffer::Home::workspace || (buffer.home == Buffer::Home::host && buffer.offset == 0 &&
                                                      network_.host_tensors()[buffer.host_tensor].output != kNone);
  }

  /// Gives each result the buffer of the input that it may replace, where nothing reads that input afterwards.
  void work_in_place() {
    std::vector<Buffer>& buffers = schedule_.buffers;
    std::vector<std::size_t> merged_into(buffers.size());
    std::iota(merged_into.begin(), merged_into.end(), 0);
    std::vector<bool> is_output(buffers.size());
    for (const Operand& output : flow_.outputs) is_output[place_of(output).buffer] = true;
    for (std::size_t index = 0; index < schedule_.tasks.size(); ++index) {
      std::vector<Use>& uses = schedule_.tasks[index].uses;
      for (Use& use : uses) use.buffer = merged_into[use.buffer];
      for (Use& result : uses) {
        if (result.operand == nullptr || result.operand->replaces.empty()) continue;
        const Use& input =
            *std::ranges::find(uses, result.operand->replaces, [](const Use& use) { return use.operand->port; });
        Buffer& old = buffers[input.buffer];
        Buffer& made = buffers[result.buffer];
        if (old.last_user != index || is_output[input.buffer] || !may_overwrite(old) || old.bytes != made.bytes ||
            std::ranges::count(uses, input.buffer, &Use::buffer) > 1) {
          continue;
        }
        old.last_user = made.last_user;
        is_output[input.buffer] = is_output[result.buffer];
        made.bytes = 0;
        result.buffer = merged_into[result.buffer] = input.buffer;
      }
    }
    for (Place& place : places_) {
      if (place.buffer != kNone) place.buffer = merged_into[place.buffer];
    }
  }

  std::size_t add_buffer_like(const Operand& output) {
    schedule_.buffers.push_back(
        {.storage = output.storage, .bytes = value_of(output.view.elements()) * bytes_of(output.dtype())});
    return schedule_.buffers.size() - 1;
  }

  /// A result that is exactly this output and no other; none if the output is its own input, unchanged.
  std::size_t source_of(std::size_t host_tensor, std::vector<bool>& is_claimed) {
    const Operand& output = flow_.outputs[network_.host_tensors()[host_tensor].output];
    const Place from = place_of(output);
    const Buffer held = schedule_.buffers[from.buffer];
    if (held.host_tensor == host_tensor) return kNone;
    std::size_t source = from.buffer;
    if (held.home != Buffer::Home::workspace || is_claimed[source] || from.offset != 0 ||
        held.bytes != value_of(output.view.elements()) * bytes_of(output.dtype())) {
      add_copy(kNone, from, source = add_buffer_like(output));
    }
    is_claimed.resize(schedule_.buffers.size());
    is_claimed[source] = true;
    return source;
  }

  /// An input that an output replaces holds, by turns, the results of its size that are made after its last reader.
  void lend(std::size_t host_tensor, std::size_t source, const std::vector<bool>& is_claimed) {
    const Buffer& input = schedule_.buffers[places_[host_tensor].buffer];
    std::size_t free_from = input.last_user == kNone ? 0 : input.last_user + 1;
    for (std::size_t index = 0; index < is_claimed.size(); ++index) {
      const Buffer& buffer = schedule_.buffers[index];
      if (buffer.home != Buffer::Home::workspace || buffer.bytes != input.bytes || buffer.writer < free_from) continue;
      if (index != source && (is_claimed[index] || !network_.options().reuse_memory)) continue;
      move_to_host(index, host_tensor);
      if (index == source) return;
      free_from = buffer.last_user + 1;
    }
  }

  void place_outputs() {
    const std::vector<HostTensor>& tensors = network_.host_tensors();
    std::vector<bool> is_claimed(schedule_.buffers.size());
    std::vector<std::size_t> sources(tensors.size(), kNone);
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      if (tensors[index].output != kNone) sources[index] = source_of(index, is_claimed);
    }
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      const std::size_t source = sources[index];
      if (source == kNone) continue;
      // Ops want their results aligned, so an output that is not gets a copy.
      if (misalignments_[index] == 0) {
        tensors[index].input == kNone ? move_to_host(source, index) : lend(index, source, is_claimed);
      }
      if (schedule_.buffers[source].home == Buffer::Home::host) continue;
      const std::size_t copy = add_buffer_like(flow_.outputs[tensors[index].output]);
      move_to_host(copy, index);
      add_copy(kNone, {source}, copy);
    }
  }

  const LoweredNetwork& network_;
  const Dataflow& flow_;
  SizeValues misalignments_;
  SizeValues slots_;
  std::vector<std::size_t> loop_ends_ = std::vector<std::size_t>(flow_.nodes.size());
  std::vector<Place> places_ = std::vector<Place>(flow_.storages.size());
  Schedule schedule_;
};

}  // namespace

Schedule unroll(const LoweredNetwork& network, const SizeValues& sizes, const SizeValues& misalignments) {
  return Unroller(network, sizes, misalignments).run();
}

}  // namespace warpkiln::detail::network
