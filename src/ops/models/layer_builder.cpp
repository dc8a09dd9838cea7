#include "ops/models/layer_builder.hpp"

#include "base/dtypes.hpp"

namespace warpkiln::detail::models {

ParamSpec prefix_param() {
  return {.name = "prefix", .kind = ParamSpec::Kind::text, .doc = "Of every weight's name", .fallback = ""};
}

LayerBuilder LayerBuilder::inside(const std::string& path) const {
  LayerBuilder inner = *this;
  inner.path_ += path;
  return inner;
}

LayerBuilder LayerBuilder::with_norm_offsets(bool has_them) const {
  LayerBuilder other = *this;
  other.has_norm_offsets_ = has_them;
  return other;
}

Symbol LayerBuilder::weight(const std::string& name, const Shape& shape) const {
  return net_->weight(path_ + name, f32, shape);
}

Symbol LayerBuilder::transposed_weight(const std::string& layer, const Shape& shape) const {
  return net_->add("copy", {{"x", permuted(weight(layer + ".weight", shape), "1,0")}});
}

Symbol LayerBuilder::add(const std::string& op, const std::string& layer, Symbols tensors,
                         const std::vector<Weight>& weights, const Params& attributes) const {
  for (const Weight& each : weights) tensors[each.port] = child(layer).weight(each.name, each.shape);
  return net_->add(op, tensors, attributes, path_ + layer);
}

Symbol LayerBuilder::linear(const Symbol& x, const std::string& layer, const Shape& shape,
                            const std::string& precision) const {
  return add("linear", layer, {{"x", x}}, {{"weight", "weight", shape}}, {{"precision", precision}});
}

Symbol LayerBuilder::embedding(const Symbol& index, const std::string& layer, const Shape& shape) const {
  return add("relative_position", layer, {{"bucket", index}}, {{"table", "weight", shape}}, {});
}

Symbol LayerBuilder::layer_norm(const Symbol& x, const std::string& layer, std::int64_t width) const {
  std::vector<Weight> weights{{"weight", "weight", {width}}};
  if (has_norm_offsets_) weights.push_back({"bias", "bias", {width}});
  return add("layer_norm", layer, {{"x", x}}, weights, {});
}

Symbol LayerBuilder::normed_linear(const Symbol& x, const Projection& layers, const Shape& shape,
                                   const std::string& precision, bool biased) const {
  std::vector<Weight> weights{{"weight", "weight", shape}};
  if (biased) weights.push_back({"bias", "bias", {shape[0]}});
  // In f32 the two nodes are fused where the widths allow it, but only the op itself narrows a stream.
  const bool narrows = parse_dtype(precision).has_value();
  Symbols tensors{{"x", narrows ? x : layer_norm(x, layers.norm, shape[1])}};
  if (narrows) tensors["norm_weight"] = child(layers.norm).weight("weight", {shape[1]});
  if (narrows && has_norm_offsets_) tensors["norm_bias"] = child(layers.norm).weight("bias", {shape[1]});
  return add(narrows ? "layer_norm_linear" : "linear", layers.linear, tensors, weights, {{"precision", precision}});
}

Symbol LayerBuilder::formula(const std::string& text, const Symbols& tensors) const {
  return net_->add("elementwise", tensors, {{"formula", text}});
}

Symbol LayerBuilder::formula(const std::string& text, const Symbols& tensors, DType dtype) const {
  return net_->add("elementwise", tensors, {{"formula", text}, {"dtype", dtype}});
}

Symbol LayerBuilder::reshaped(const Symbol& x, const std::string& shape) const {
  return net_->add("reshape", {{"x", x}}, {{"shape", shape}});
}

Symbol LayerBuilder::permuted(const Symbol& x, const std::string& axes) const {
  return net_->add("permute", {{"x", x}}, {{"axes", axes}});
}

Symbol LayerBuilder::expanded(const Symbol& x, const std::string& shape) const {
  return net_->add("copy", {{"x", x}}, {{"shape", shape}});
}

Symbol LayerBuilder::slice(const Symbol& x, int axis, const Value& start, const Value& length) const {
  return net_->add("slice", {{"x", x}}, {{"axis", axis}, {"start", start}, {"length", length}});
}

Symbol LayerBuilder::select(const Symbol& x, int axis, const Value& index) const {
  return net_->add("select", {{"x", x}}, {{"axis", axis}, {"index", index}});
}

}  // namespace warpkiln::detail::models
