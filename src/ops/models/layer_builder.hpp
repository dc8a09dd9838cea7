#pragma once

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
  LayerBuilder child(const std::string& name) const { return {*net_, path_ + name + "."}; }

  Symbol weight(const std::string& name, const Shape& shape) const;
  /// The weight of a linear layer as [inputs, outputs], so that each input's share is one contiguous row.
  Symbol transposed_weight(const std::string& layer, const Shape& shape) const;

  /// A node for the child `layer`, within which the weights' names lie.
  Symbol add(const std::string& op, const std::string& layer, Symbols tensors, const std::vector<Weight>& weights,
             const Params& attributes) const;
  Symbol linear(const Symbol& x, const std::string& layer, const Shape& shape, const std::string& precision) const;
  Symbol embedding(const Symbol& index, const std::string& layer, const Shape& shape) const;
  Symbol layer_norm(const Symbol& x, const std::string& layer, std::int64_t width) const;
  /// With a 16-bit `precision`, the result has that type.
  Symbol normed_linear(const Symbol& x, const std::string& norm, const std::string& layer, const Shape& shape,
                       const std::string& precision, bool biased = false) const;

  Symbol formula(const std::string& text, const Symbols& tensors) const;
  Symbol formula(const std::string& text, const Symbols& tensors, DType dtype) const;
  Symbol reshaped(const Symbol& x, const std::string& shape) const;
  Symbol slice(const Symbol& x, int axis, const Value& start, const Value& length) const;
  Symbol select(const Symbol& x, int axis, const Value& index) const;

 private:
  Network* net_;
  std::string path_;
};

}  // namespace warpkiln::detail::models
