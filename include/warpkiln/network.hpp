#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "warpkiln/export.h"
#include "warpkiln/params.hpp"

namespace warpkiln {

namespace detail {
struct NetworkSpec;
}

/// The name of a tensor in a network: an input, a weight, a node's first result, or `node:port` for any of its results.
using Symbol = std::string;
/// Tensors by the names that a node has for them.
using Symbols = std::map<std::string, Symbol>;
/// Each size is a number, or an expression of the network's sizes such as `"2 * L"`.
using SymbolicShape = std::vector<Value>;

/// A whole model, less the values of its weights. It is plain data, which `Runtime::build` checks.
class WARPKILN_API Network {
 public:
  Network();
  Network(const Network& other);
  Network& operator=(const Network& other);
  ~Network();

  /// One of the library's models, such as `boltz2_sampler`. docs/sampler.md lists them and their parameters.
  static Network builtin(std::string_view name, const Params& params = {});
  static Network load(const std::filesystem::path& file);
  void save(const std::filesystem::path& file) const;

  /// A size that may differ from call to call. Building loads the kernels for `example`, and tuning uses it.
  Value size(const std::string& name, std::int64_t example);
  Symbol input(const std::string& name, DType dtype, const SymbolicShape& shape);
  /// It is converted to `dtype` as it is loaded. A name such as `layers.{0..23}.weight` stacks several tensors.
  Symbol weight(const std::string& name, DType dtype, const std::vector<std::int64_t>& shape);
  /// Lets nodes name the template in `folder`.
  void use_template(const std::filesystem::path& folder);

  /// Adds a node: an op, a template, a piece of glue or a view. Without `name`, it is numbered.
  Symbol add(const std::string& op, const Symbols& tensors, const Params& attributes = {}, std::string name = {});
  /// Runs the nodes that `body` adds `count` times. `body` turns the carried tensors into those of the next step, and
  /// its views may use the name `step`, which counts from 0. Returns the carried tensors after the last step.
  Symbols loop(const std::string& step, const Value& count, const Symbols& carried,
               const std::function<Symbols(const Symbols&)>& body);
  /// An output that has an input's name replaces that input in its memory.
  void output(const std::string& name, const Symbol& tensor);

  /// For Warpkiln's own use; not a stable interface.
  const detail::NetworkSpec& detail() const noexcept { return *spec_; }
  detail::NetworkSpec& detail() noexcept { return *spec_; }

 private:
  std::unique_ptr<detail::NetworkSpec> spec_;
};

}  // namespace warpkiln
