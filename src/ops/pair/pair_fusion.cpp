#include "ops/pair/pair_fusion.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "ops/pair/pair_stages.hpp"
#include "plan/op_definition.hpp"
#include "plan/packed_rows.hpp"

namespace warpkiln::detail::network {
namespace {

/// A node that `pair_rows` can serve. Any other is left as it is, so that its own op reports what is wrong with it.
struct PairOp {
  const Node& node;
  const Operand& x;
  Params statics;  // With its widths.
  DType products;
  DType weights;

  static std::optional<PairOp> of(const Node& node, const Dataflow& flow);

  std::int64_t width(std::string_view name) const { return integer_of(statics, name); }
  Params attributes(const Strings& names) const {
    Params some;
    for (const std::string& name : names) some[name] = statics.at(name);
    return some;
  }
  /// What all stages of one launch must agree on.
  Params shared() const {
    Params all = attributes({"eps", "backend"});
    all.insert({{"precision", x.dtype() == products ? "default" : name_of(products)}, {"weight_dtype", weights}});
    return all;
  }

 private:
  bool find_widths();
  bool has_usual_tensors(const OpDefinition& op) const;
};

bool PairOp::find_widths() {
  const auto size = [&](const char* port, std::size_t axis) {
    const Operand* matrix = node.input(port);
    return matrix != nullptr && matrix->shape().size() == 2 ? matrix->shape()[axis].constant().value_or(0) : 0;
  };
  Params found{{"C", x.shape()[3].constant().value_or(0)}};
  std::int64_t inner = 8;
  if (node.op == "triangle_multiply") found["hidden"] = inner = size("p_out_weight", 1);
  if (node.op == "transition") found["hidden"] = size("w_a", 0);
  if (node.op == "pair_bias") found["H"] = size("weight", 0);
  if (node.op == "triangle_attention_block") {
    found.insert(
        {{"H", size("w_bias", 0)}, {"D", (inner = size("w_q", 0)) / std::max<std::int64_t>(size("w_bias", 0), 1)}});
  }
  for (const auto& [name, value] : found) {
    const std::int64_t count = integer_of(found, name);
    if (count == 0 || count > 4096 || (name == "H" ? count > kMostChainedHeads : count % 8 != 0)) return false;
    if (node.attributes.contains(name) && statics.at(name) != value) return false;
    statics[name] = value;
  }
  return std::max(width("C"), inner) <= kWidestChained;
}

bool PairOp::has_usual_tensors(const OpDefinition& op) const {
  const std::vector<TensorSpec> specs = op.tensors(statics);
  return std::ranges::all_of(node.inputs, [&](const Operand& input) {
    const TensorSpec& spec = *find_named(specs, input.port);
    if (&input == &x) return true;
    if (input.port == "mask")
      return node.op != "pair_bias" && is_same_shape(input.shape(), {x.shape().begin(), x.shape().end() - 1});
    if (spec.dtype != "weight_dtype" || input.dtype() != weights) return false;
    const SizeValues extents = spec.extents(statics);
    return is_same_shape(input.shape(), {extents.begin() + (spec.row_axis == 0 ? 1 : 0), extents.end()});
  });
}

std::optional<PairOp> PairOp::of(const Node& node, const Dataflow& flow) {
  static const Strings ops{"triangle_multiply", "triangle_attention_block", "transition", "pair_bias"};
  static const Strings known{"C",     "hidden",   "H",   "D",         "direction", "node",
                             "scale", "residual", "eps", "precision", "backend"};
  if (node.kind != Node::Kind::op || std::ranges::count(ops, node.op) == 0 || node.outputs.size() != 1) return {};
  const auto is_unknown = [](const auto& attribute) { return std::ranges::count(known, attribute.first) == 0; };
  const bool is_bias = node.op == "pair_bias";
  const Operand& x = *node.input(is_bias ? "z" : "x");
  const auto weight =
      std::ranges::find_if(node.inputs, [&](const Operand& input) { return &input != &x && input.port != "mask"; });
  if (std::ranges::any_of(node.attributes, is_unknown) || weight == node.inputs.end() || x.shape().size() != 4 ||
      !x.shape()[1].is_same_as(x.shape()[2]) || !flow.is_whole(x) || !is_always_contiguous(x.view)) {
    return {};
  }
  const auto& op = static_cast<const OpDefinition&>(*node.definition);
  const Params statics = op.schema().complete(node.attributes);
  PairOp found{node, x, statics, parse_dtype(text_of(statics, "precision")).value_or(x.dtype()), weight->dtype()};
  const auto suits_products = [&](DType dtype) { return dtype == found.products || dtype == f32; };
  const bool has_core = node.op != "triangle_multiply" || text_of(statics, "direction") != "both";
  const bool is_usual = (found.products == bf16 || found.products == f16) && has_core && suits_products(x.dtype()) &&
                        suits_products(found.weights) && (is_bias || flag_of(statics, "residual")) &&
                        node.outputs[0].dtype() == (is_bias ? found.products : x.dtype()) && found.find_widths() &&
                        found.has_usual_tensors(op);
  return is_usual ? std::optional(found) : std::nullopt;
}

class PairRegrouper {
 public:
  explicit PairRegrouper(Dataflow& flow) : flow_(flow) {
    for (const Operand& output : flow.outputs) ++readers_[output.storage];
    for (const Node& node : flow.nodes) {
      for (const Operand& input : node.inputs) ++readers_[input.storage];
    }
  }

  void run() {
    for (Node& node : flow_.nodes) {
      if (node.kind == Node::Kind::loop || node.kind == Node::Kind::end_loop) body_start_ = nodes_.size() + 1;
      const std::optional<PairOp> op = PairOp::of(node, flow_);
      if (op && node.op == "triangle_multiply") {
        cut_multiply(*op);
      } else if (op && node.op == "triangle_attention_block") {
        cut_attention(*op);
      } else if (op && node.op == "transition") {
        add_transition(*op);
      } else if (node.op == "pair_rows" && !has_result(node, "y") && !has_result(node, "logits")) {
        add_opening(std::move(node));
      } else if (!op || !join_logits(*op)) {
        append(std::move(node));
      }
    }
    for (Node& node : nodes_) allow_in_place(node);
    pack_streams();
    flow_.nodes = std::move(nodes_);
  }

 private:
  /// The ports of an op, and what the stage calls them if that differs.
  using Ports = std::vector<std::pair<std::string, std::string>>;

  static Operand at(Operand operand, std::string port) {
    operand.port = std::move(port);
    return operand;
  }

  /// Each of these kernels reads all that it needs of a pair before it writes that pair.
  static void allow_in_place(Node& node) {
    if (node.kind != Node::Kind::op || (node.op != "pair_rows" && node.op != "pair_attention")) return;
    for (Operand& result : node.outputs) {
      const char* input = result.port == "y" ? "x" : result.port == "q" ? "o" : result.port == "o" ? "q" : "";
      if (node.input(input) != nullptr) result.replaces = input;
    }
  }

  /// f32 pairs that only `pair_rows` touches go through memory in 24 bits.
  void pack_streams() {
    std::vector<bool> is_packed(flow_.storages.size());
    for (const Node& node : nodes_) {
      if (node.op != "pair_rows" || !has_result(node, "y")) continue;
      const Operand& y = *std::ranges::find(node.outputs, "y", &Operand::port);
      is_packed[y.storage] = y.dtype() == f32 && y.shape().back().constant().value_or(1) % kPackedGroup == 0;
    }
    for (const Operand& output : flow_.outputs) is_packed[output.storage] = false;
    for (const Node& node : nodes_) {
      for (const Operand& input : node.inputs) {
        if (node.op != "pair_rows" || input.port != "x" || !flow_.is_whole(input)) is_packed[input.storage] = false;
      }
    }
    for (Node& node : nodes_) {
      if (node.op != "pair_rows") continue;
      if (is_packed[node.input("x")->storage]) node.attributes["packed_x"] = true;
      if (std::ranges::any_of(node.outputs, [&](const Operand& result) { return is_packed[result.storage]; }))
        node.attributes["packed_y"] = true;
    }
  }

  static Node part_of(const PairOp& op, const std::string& suffix, std::string kind, Params attributes,
                      const Ports& ports) {
    Node part{.name = op.node.name + suffix, .op = std::move(kind), .attributes = std::move(attributes)};
    part.is_hoisted = op.node.is_hoisted;
    part.is_needed = op.node.is_needed;
    if (suffix.empty()) part.absorbed = op.node.absorbed;
    for (const auto& [own, renamed] : ports) {
      if (const Operand* input = op.node.input(own)) part.inputs.push_back(at(*input, renamed.empty() ? own : renamed));
    }
    return part;
  }

  /// A node of `pair_rows`. `norm` starts the op's names for the norm of its pairs.
  static Node stage_of(const PairOp& op, const std::string& stage, const std::string& norm, const Strings& others) {
    Ports ports{{op.x.port, "x"}, {norm + "weight", stage + "_norm_weight"}, {norm + "bias", stage + "_norm_bias"}};
    for (const std::string& port : others) ports.emplace_back(port, stage == "logits" ? "logits_" + port : "");
    return part_of(op, stage == "opening" ? "/opening" : "", "pair_rows", op.shared(), ports);
  }

  Operand add_result(Node& node, const std::string& port, DType dtype, const Exprs& shape, const Exprs& stored) {
    const View view{{0, dtype}, shape, View::contiguous({}, stored).strides};
    flow_.storages.push_back({Storage::Kind::result, node.name + ":" + port, view});
    return node.outputs.emplace_back(Operand{port, flow_.storages.size() - 1, view});
  }

  void append(Node node) {
    nodes_.push_back(std::move(node));
    note_results(nodes_.size() - 1);
  }

  void note_results(std::size_t index) {
    written_by_.resize(flow_.storages.size(), kNone);
    for (const Operand& output : nodes_[index].outputs) written_by_[output.storage] = index;
  }

  static bool has_result(const Node& node, std::string_view port) {
    return std::ranges::count(node.outputs, port, &Operand::port) > 0;
  }

  /// The node of `pair_rows` that made the stage's pairs, if the stage could run in it.
  Node* host_of(const Node& stage) {
    const Operand& x = *stage.input("x");
    const std::size_t index = written_by_[x.storage];
    if (index == kNone || index < body_start_ || nodes_[index].op != "pair_rows" || !flow_.is_whole(x)) return nullptr;
    Node& host = nodes_[index];
    const auto agrees = [&](const char* name) {
      return host.attributes.contains(name) && stage.attributes.contains(name) &&
             host.attributes.at(name) == stage.attributes.at(name);
    };
    const auto is_ready = [&](const Operand& input) {
      return input.port == "x" || written_by_[input.storage] == kNone || written_by_[input.storage] < index;
    };
    const bool can_join = host.outputs[0].storage == x.storage && host.outputs[0].port == "y" &&
                          host.is_needed.is_same_as(stage.is_needed) &&
                          std::ranges::all_of(std::array{"eps", "backend", "precision", "weight_dtype"}, agrees) &&
                          std::ranges::all_of(stage.inputs, is_ready);
    return can_join ? &host : nullptr;
  }

  void join(Node& host, Node stage) {
    host.attributes.merge(stage.attributes);
    std::erase_if(stage.inputs, [](const Operand& input) { return input.port == "x"; });
    host.inputs.insert(host.inputs.end(), stage.inputs.begin(), stage.inputs.end());
    host.outputs.insert(host.outputs.end(), stage.outputs.begin(), stage.outputs.end());
    host.absorbed.insert(host.absorbed.end(), stage.absorbed.begin(), stage.absorbed.end());
    host.absorbed.push_back(stage.name);
    note_results(static_cast<std::size_t>(&host - nodes_.data()));
  }

  void add_opening(Node opening) {
    Node* host = host_of(opening);
    if (host == nullptr || has_result(*host, "ab") || has_result(*host, "q")) return append(std::move(opening));
    join(*host, std::move(opening));
  }

  void add_closing(const PairOp& op, Node core, Node closing) {
    closing.inputs.push_back(at(core.outputs[0], core.outputs[0].port));
    closing.outputs = {at(op.node.outputs[0], "y")};
    append(std::move(core));
    append(std::move(closing));
  }

  void cut_multiply(const PairOp& op) {
    const Expr side = round_up(op.x.shape()[1], kTokenAlignment);
    const auto add_channels = [&](Node& node, const char* port, std::int64_t channels) {
      const Exprs shape{channels, op.x.shape()[0], side, side};
      return add_result(node, port, op.products, shape, shape);
    };
    Node opening =
        stage_of(op, "opening", "norm_in_", {"mask", "g_in_weight", "g_in_bias", "p_in_weight", "p_in_bias"});
    Node core = part_of(op, "/core", "pair_contraction", op.attributes({"direction", "eps", "backend"}), {});
    core.inputs = {add_channels(opening, "ab", 2 * op.width("hidden"))};
    add_channels(core, "t", op.width("hidden"));
    add_opening(std::move(opening));
    add_closing(
        op, std::move(core),
        stage_of(op, "closing", "norm_in_",
                 {"g_out_weight", "g_out_bias", "p_out_weight", "p_out_bias", "norm_out_weight", "norm_out_bias"}));
  }

  void cut_attention(const PairOp& op) {
    Exprs pairs = op.x.shape();
    pairs.back() = op.width("H") * op.width("D");
    const Expr& length = pairs[1];
    Node opening = stage_of(op, "opening", "norm_", {"w_q", "w_k", "w_v", "w_bias"});
    opening.attributes.merge(op.attributes({"H", "D", "node"}));
    Node core =
        part_of(op, "/core", "pair_attention", op.attributes({"H", "D", "node", "scale", "backend"}), {{"mask", ""}});
    for (const char* port : {"q", "k", "v"})
      core.inputs.push_back(add_result(opening, port, op.products, pairs, pairs));
    core.inputs.push_back(add_result(opening, "bias", op.products, {pairs[0], op.width("H"), length, length},
                                     {pairs[0], op.width("H"), length, round_up(length, kTokenAlignment)}));
    add_result(core, "o", op.products, pairs, pairs);
    add_opening(std::move(opening));
    add_closing(op, std::move(core), stage_of(op, "closing", "norm_", {"w_g", "b_g", "w_o", "b_o"}));
  }

  /// The pairs between a closing and a transition are never stored, so nothing else may read them.
  void add_transition(const PairOp& op) {
    Node stage = stage_of(op, "transition", "norm_", {"w_a", "w_b", "w_s"});
    stage.outputs = {at(op.node.outputs[0], "y")};
    Node* host = host_of(stage);
    if (host == nullptr || host->input("w_a") != nullptr || readers_[op.x.storage] > 1) return append(std::move(stage));
    host->outputs.clear();
    join(*host, std::move(stage));
  }

  bool join_logits(const PairOp& op) {
    Node stage = stage_of(op, "logits", "norm_", {"weight", "bias"});
    stage.outputs = {at(op.node.outputs[0], "logits")};
    Node* host = host_of(stage);
    if (host == nullptr || has_result(*host, "logits")) return false;
    join(*host, std::move(stage));
    return true;
  }

  Dataflow& flow_;
  std::vector<Node> nodes_;
  std::size_t body_start_ = 0;  // The nodes from here on are in one body of a loop.
  std::vector<std::size_t> readers_ = std::vector<std::size_t>(flow_.storages.size());
  std::vector<std::size_t> written_by_ = std::vector<std::size_t>(flow_.storages.size(), kNone);
};

}  // namespace

void regroup_pair_ops(Dataflow& flow) { PairRegrouper(flow).run(); }

}  // namespace warpkiln::detail::network
