#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "network/dataflow.hpp"

/// What the kernel library plugs into networks, which know no op themselves.
namespace warpkiln::detail {
namespace network {

class Draft;

/// A kind of node that takes tensors of any rank, and becomes an op of the library once fusion is done.
struct Glue {
  std::string_view name;
  /// Checks the node and adds its result.
  void (*infer)(Node& node, Draft& draft);
  /// Sets the op and its attributes, and views the operands as that op takes them. Null if `infer` changes the kind.
  void (*lower)(Node& node);
};

/// Offered each node with a producer whose one result nothing else reads, and only as a whole. Gives the node that does
/// the work of both, if the pattern holds. The pass sets its name and its result's storage.
using Fusion = std::optional<Node> (*)(const Node& producer, const Node& consumer);

}  // namespace network

struct NetworkRules {
  std::span<const network::Glue> glue{};
  std::span<const network::Fusion> fusions{};  // Earlier ones are tried first.
  /// Runs after those, for fusions that cut nodes into parts before they join them.
  void (*regroup)(network::Dataflow& flow) = nullptr;
};

}  // namespace warpkiln::detail
