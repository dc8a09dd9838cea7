#pragma once

#include <memory>
#include <string>
#include <vector>

#include "launch/op_binder.hpp"
#include "network/dataflow.hpp"
#include "network/network_spec.hpp"
#include "warpkiln/model.hpp"

namespace warpkiln::detail::network {

/// An input or output of the network, or one that is both.
struct HostTensor {
  std::string name;
  DType dtype;
  Exprs shape;
  std::size_t input = kNone;   // Its storage.
  std::size_t output = kNone;  // Its place among the dataflow's outputs.
};

/// What nodes with the same op and attributes share. One of the two is set.
struct Callee {
  std::unique_ptr<OpBinder> op;
  std::shared_ptr<Dispatcher> kernel;
};

/// A network after the passes that do not depend on its sizes. Making one needs no GPU and no weights.
class LoweredNetwork {
 public:
  LoweredNetwork(const std::shared_ptr<Engine>& engine, const NetworkSpec& spec, const BuildOptions& options);

  Engine& engine() const { return *engine_; }
  const std::string& origin() const { return origin_; }
  const BuildOptions& options() const { return options_; }
  const Dataflow& flow() const { return flow_; }
  /// The inputs come first.
  const std::vector<HostTensor>& host_tensors() const { return host_tensors_; }
  const HostTensor& host_tensor(std::string_view name) const;
  const Expr& storage_bytes(std::size_t storage) const { return storage_bytes_[storage]; }
  std::size_t callee_index(std::size_t node) const { return callee_of_node_[node]; }
  const Callee& callee(std::size_t node) const { return callees_[callee_of_node_[node]]; }

 private:
  void list_host_tensors();
  void find_callees();

  std::shared_ptr<Engine> engine_;
  std::string origin_;
  BuildOptions options_;
  Dataflow flow_;
  std::vector<HostTensor> host_tensors_;
  Exprs storage_bytes_;  // Forming them takes longer than the rest of unrolling.
  std::vector<Callee> callees_;
  std::vector<std::size_t> callee_of_node_;
};

}  // namespace warpkiln::detail::network
