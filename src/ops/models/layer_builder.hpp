#pragma once

#include "ops/models/family.hpp"
#include "recipe/schema.hpp"
#include "warpkiln/network.hpp"

namespace warpkiln::detail::models {

using Shape = std::vector<std::int64_t>;

/// What stands before each weight's name.
ParamSpec prefix_param();

/// Adds the layers of one PyTorch module to a network. Weights and nodes take the module's path before their names.
class LayerBuilder {
 public:
  struct Weight {
    const char* port;
    std::string name;
    Shape shape;
  };

  LayerBuilder(Network& net, std::string path) : net_(&net), path_(std::move(path)) {}

  Network& net() const { return *net_; }
  LayerBuilder child(const std::string& name) const { return inside(name + "."); }
  /// `path` is empty, or ends in a dot.
  LayerBuilder inside(const std::string& path) const;
  /// Whether `layer_norm` and `normed_linear` give their norms a bias, here and in the children.
  LayerBuilder with_norm_offsets(bool has_them) const;
  bool has_norm_offsets() const { return has_norm_offsets_; }

  Symbol weight(const std::string& name, const Shape& shape) const;
  /// For a weight that has been declared already.
  Symbol name_of(const std::string& weight) const { return path_ + weight; }
  /// The weight of a linear layer as [inputs, outputs], so that each input's share is one contiguous row.
  Symbol transposed_weight(const std::string& layer, const Shape& shape) const;

  /// A node for the child `layer`, within which the weights' names lie.
  Symbol add(const std::string& op, const std::string& layer, Symbols tensors, const std::vector<Weight>& weights,
             const Params& attributes) const;
  Symbol linear(const Symbol& x, const std::string& layer, const Shape& shape, const std::string& precision) const;
  Symbol embedding(const Symbol& index, const std::string& layer, const Shape& shape) const;
  Symbol layer_norm(const Symbol& x, const std::string& layer, std::int64_t width) const;
  /// With a 16-bit `precision`, the result has that type.
  Symbol normed_linear(const Symbol& x, const Projection& layers, const Shape& shape, const std::string& precision,
                       bool biased = false) const;

  Symbol formula(const std::string& text, const Symbols& tensors) const;
  Symbol formula(const std::string& text, const Symbols& tensors, DType dtype) const;
  Symbol reshaped(const Symbol& x, const std::string& shape) const;
  Symbol permuted(const Symbol& x, const std::string& axes) const;
  /// A copy that is broadcast to `shape`.
  Symbol expanded(const Symbol& x, const std::string& shape) const;
  Symbol slice(const Symbol& x, int axis, const Value& start, const Value& length) const;
  Symbol select(const Symbol& x, int axis, const Value& index) const;

 private:
  Network* net_;
  std::string path_;
  bool has_norm_offsets_ = true;
};

}  // namespace warpkiln::detail::models
