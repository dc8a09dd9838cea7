#include "ops/glue/rules.hpp"

#include <algorithm>
#include <array>

#include "ops/glue/elementwise_glue.hpp"
#include "ops/glue/row_glue.hpp"
#include "ops/pair/pair_fusion.hpp"

namespace warpkiln::detail {
namespace network {
namespace {

constexpr std::int64_t kWidestNormed = 1024;
constexpr std::int64_t kMostAfterNorm = 4096;

bool has_attribute(const Node& node, std::string_view name, std::string_view value) {
  const auto found = node.attributes.find(name);
  return found != node.attributes.end() && found->second.text() == value;
}

Operand at_port(Operand operand, std::string port) {
  operand.port = std::move(port);
  return operand;
}

/// What `consumer` adds to the result of `producer`, if that is all it does and the sum has the addend's dtype.
const Operand* addend_of(const Node& producer, const Node& consumer) {
  if (formula_text(consumer) != "a + b") return nullptr;
  const Operand& other = consumer.inputs[consumer.inputs[0].storage == producer.outputs[0].storage ? 1 : 0];
  return is_always_contiguous(other.view) && other.dtype() == consumer.outputs[0].dtype() ? &other : nullptr;
}

/// x + f(x), for the ops that can add their own input.
std::optional<Node> fuse_own_residual(const Node& producer, const Node& consumer) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kAdded{
      {{"transition", "x"},
       {"triangle_multiply", "x"},
       {"triangle_attention_block", "x"},
       {"attention_pair_bias", "s"},
       {"pair_weighted_averaging", "m"}}};
  const auto* known = std::ranges::find(kAdded, producer.op, [](const auto& entry) { return entry.first; });
  const Operand* addend = addend_of(producer, consumer);
  if (known == kAdded.end() || addend == nullptr || !is_same_view(*addend, *producer.input(known->second))) return {};
  if (producer.attributes.contains("residual") && !has_attribute(producer, "residual", "false")) return {};
  Node both = producer;
  both.attributes["residual"] = true;
  return both;
}

/// r + f(x), for the ops that take a residual.
std::optional<Node> fuse_given_residual(const Node& producer, const Node& consumer) {
  if (!is_regular_linear(producer) && producer.op != "gated_projection" && producer.op != "conditioned_transition")
    return {};
  const Operand* addend = addend_of(producer, consumer);
  if (addend == nullptr || producer.input("residual") != nullptr || addend->dtype() != producer.input("x")->dtype() ||
      addend->dtype() != producer.outputs[0].dtype()) {
    return {};
  }
  Node both = producer;
  both.inputs.push_back(at_port(*addend, "residual"));
  return both;
}

/// The node `linear`, if its only activation is the result of `producer`, and is narrow enough for a fused op.
bool is_layer_after(const Node& producer, const Node& linear) {
  return is_regular_linear(linear) && linear.input("x")->storage == producer.outputs[0].storage &&
         std::ranges::count(linear.inputs, producer.outputs[0].storage, &Operand::storage) == 1 &&
         *linear.input("weight")->shape()[1].constant() <= kWidestNormed;
}

std::optional<Node> fuse_norm_and_linear(const Node& norm, const Node& linear) {
  if (norm.op != "layer_norm" || !is_layer_after(norm, linear) || linear.input("residual") != nullptr) return {};
  if (*linear.outputs[0].shape().back().constant() > kMostAfterNorm) return {};
  if (norm.attributes.size() != norm.attributes.count("eps")) return {};
  Node both = linear;
  both.op = "layer_norm_linear";
  both.attributes.insert(norm.attributes.begin(), norm.attributes.end());
  std::erase_if(both.inputs, [](const Operand& input) { return input.port == "x"; });
  for (const Operand& input : norm.inputs) {
    if (input.port != "x" && input.dtype() != linear.input("weight")->dtype()) return {};
    both.inputs.push_back(at_port(input, input.port == "x" ? "x" : "norm_" + input.port));
  }
  return both;
}

std::optional<Node> fuse_gate_and_linear(const Node& gate, const Node& linear) {
  const bool gate_is_first = formula_text(gate) == "sigmoid(a) * b";
  if ((!gate_is_first && formula_text(gate) != "a * sigmoid(b)") || !is_layer_after(gate, linear)) return {};
  const Operand& y = linear.outputs[0];
  const auto is_plain = [&](const Operand& each) {
    return each.dtype() == y.dtype() && is_always_contiguous(each.view);
  };
  if (!std::ranges::all_of(gate.inputs, is_plain) || linear.input("bias") != nullptr || y.shape().size() < 2 ||
      *y.shape().back().constant() > kWidestNormed) {
    return {};
  }
  Node both = linear;
  both.op = "gated_projection";
  std::erase_if(both.inputs, [](const Operand& input) { return input.port == "x"; });
  both.inputs.push_back(at_port(gate.inputs[gate_is_first ? 0 : 1], "gate"));
  both.inputs.push_back(at_port(gate.inputs[gate_is_first ? 1 : 0], "x"));
  return both;
}

constexpr std::array kGlue{Glue{"elementwise", infer_elementwise, lower_elementwise}, Glue{"copy", infer_copy, nullptr},
                           Glue{"linear", infer_linear, lower_linear}, Glue{"gather", infer_gather, lower_gather},
                           Glue{"segment_sum", infer_segment_sum, lower_segment_sum}};
constexpr std::array<Fusion, 5> kFusions{fuse_own_residual, fuse_given_residual, fuse_norm_and_linear,
                                         fuse_gate_and_linear, fuse_formulas};

}  // namespace
}  // namespace network

const NetworkRules& library_network_rules() {
  static constexpr NetworkRules kRules{network::kGlue, network::kFusions, network::regroup_pair_ops};
  return kRules;
}

}  // namespace warpkiln::detail
