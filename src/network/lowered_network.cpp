#include "network/lowered_network.hpp"

#include <unordered_map>

#include "engine/named_items.hpp"
#include "network/analysis.hpp"
#include "network/callees.hpp"
#include "network/passes.hpp"

namespace warpkiln::detail::network {
namespace {

/// Building and prewarming see the nodes at the example sizes, so all must run there.
void require_running_loops(const Dataflow& flow) {
  for (const Node& node : flow.nodes) {
    if (node.kind != Node::Kind::loop) continue;
    const Expr& count = std::get<Expr>(node.arguments.at("count"));
    if (count.constant() || count.evaluate(flow.examples.data()) > 0) continue;
    reject("node '{}': the loop makes no step at the example sizes; give examples at which it does", node.name);
  }
}

}  // namespace

LoweredNetwork::LoweredNetwork(const std::shared_ptr<Engine>& engine, const NetworkSpec& spec,
                               const BuildOptions& options)
    : engine_(engine), origin_(spec.origin), options_(options) {
  const NetworkRules& rules = *engine->parts().network_rules;
  within(origin_, [&] {
    for (const fs::path& folder : spec.templates) engine->load_template(folder);
    for (const std::string& name : spec.bundled_templates) bundled_template(*engine, name);
    flow_ = analyse(spec, engine->registry(), rules);
    require_running_loops(flow_);
    prune(flow_);
    if (options.hoist) hoist(flow_);
    if (options.fuse) fuse(flow_, rules.fusions);
    if (options.fuse && rules.regroup != nullptr) rules.regroup(flow_);
    lower(flow_, rules.glue, engine->registry());
    list_host_tensors();
    for (const Storage& storage : flow_.storages) storage_bytes_.push_back(storage.bytes());
    find_callees();
  });
}

void LoweredNetwork::list_host_tensors() {
  std::unordered_map<std::string_view, std::size_t> inputs;
  for (std::size_t index = 0; index < flow_.input_count; ++index) {
    const auto& [kind, name, whole] = flow_.storages[index];
    host_tensors_.push_back({name, whole.dtype(), whole.shape, index});
    inputs[name] = index;
  }
  for (std::size_t index = 0; index < flow_.outputs.size(); ++index) {
    const Operand& output = flow_.outputs[index];
    if (const auto input = inputs.find(output.port); input != inputs.end()) {
      host_tensors_[input->second].output = index;
    } else {
      host_tensors_.push_back({output.port, output.dtype(), output.shape(), kNone, index});
    }
  }
}

void LoweredNetwork::find_callees() {
  std::unordered_map<std::string, std::size_t> known;
  for (const Node& node : flow_.nodes) {
    std::size_t& index = callee_of_node_.emplace_back(kNone);
    if (!node.launches()) continue;
    index = known.try_emplace(callee_key(node), callees_.size()).first->second;
    if (index < callees_.size()) continue;
    Callee& callee = callees_.emplace_back();
    within_node(node.name, [&] {
      if (const auto op = std::dynamic_pointer_cast<const OpDefinition>(node.definition)) {
        callee.op = std::make_unique<OpBinder>(engine_, op, node.attributes);
      } else {
        callee.kernel = std::make_shared<Dispatcher>(engine_, Problem::make(node.definition, node.attributes));
      }
    });
  }
}

const HostTensor& LoweredNetwork::host_tensor(std::string_view name) const {
  const HostTensor* found = find_named(host_tensors_, name);
  if (found == nullptr) reject("{}", unknown_name("input or output", name, names_of(host_tensors_)));
  return *found;
}

}  // namespace warpkiln::detail::network
