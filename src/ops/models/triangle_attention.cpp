#include "ops/models/triangle_attention.hpp"

#include "base/dtypes.hpp"
#include "base/fail.hpp"

namespace warpkiln::detail::models {
namespace {

constexpr std::int64_t kTriangleHeads = 4;

/// The tensors of one layer, by the ports of triangle_attention_block.
Symbols triangle_tensors(const LayerBuilder& layer, const TrunkLayout& layout, const Symbol& z, const Symbol& pair_mask,
                         const PairWidths& widths) {
  const std::int64_t channels = kTriangleHeads * widths.head;
  Symbols tensors{{"x", z},
                  {"mask", pair_mask},
                  {"norm_weight", layer.weight("layer_norm.weight", {widths.pairs})},
                  {"norm_bias", layer.weight("layer_norm.bias", {widths.pairs})},
                  {"w_bias", layer.weight(layout.triangle_bias + ".weight", {kTriangleHeads, widths.pairs})},
                  {"w_o", layer.weight("mha.linear_o.weight", {widths.pairs, channels})}};
  for (const std::string letter : {"q", "k", "v", "g"})
    tensors["w_" + letter] = layer.weight(fmt::format("mha.linear_{}.weight", letter), {channels, widths.pairs});
  return tensors;
}

/// The ending node of a model whose bias is not transposed, which triangle_attention_block cannot give.
class ColumnAttention {
 public:
  ColumnAttention(LayerBuilder layer, Symbols tensors, std::int64_t head_width, std::string precision)
      : layer_(std::move(layer)),
        tensors_(std::move(tensors)),
        head_width_(head_width),
        precision_(std::move(precision)) {}

  Symbol result() const { return parse_dtype(precision_) ? from_stages() : from_layers(); }

 private:
  /// With the pairs and the norm under the names that the reader has for them.
  Symbols ports(const std::string& pairs, const std::string& norm, const Strings& others) const {
    Symbols chosen{{pairs, tensors_.at("x")},
                   {norm + "weight", tensors_.at("norm_weight")},
                   {norm + "bias", tensors_.at("norm_bias")}};
    for (const std::string& port : others) chosen[port] = tensors_.at(port);
    return chosen;
  }

  /// The stages into which a network cuts the op: a starting node's opening, and then an ending node's core.
  Symbol from_stages() const {
    // A stage joins its neighbours only if it states what they do.
    const Params shared{{"precision", precision_}, {"eps", 1e-5}, {"backend", "auto"}, {"weight_dtype", f32}};
    const Params heads{{"H", kTriangleHeads}, {"D", head_width_}};
    Params opens = shared;
    opens.insert(heads.begin(), heads.end());
    const Symbol opening =
        layer_.add("pair_rows", "opening", ports("x", "opening_norm_", {"w_q", "w_k", "w_v", "w_bias"}), {}, opens);
    Symbols operands{{"mask", tensors_.at("mask")}};
    for (const char* port : {"q", "k", "v", "bias"}) operands[port] = fmt::format("{}:{}", opening, port);
    Params attends = heads;
    attends["node"] = "ending";
    Symbols closed = ports("x", "closing_norm_", {"w_g", "w_o"});
    closed["o"] = layer_.add("pair_attention", "core", operands, {}, attends);
    return layer_.add("pair_rows", "closing", closed, {}, shared) + ":y";
  }

  Symbol from_layers() const {
    Network& net = layer_.net();
    const Params precision{{"precision", precision_}};
    const auto projected = [&](const char* op, const char* pairs, const std::string& weight) {
      Symbols tensors = ports(pairs, "norm_", {});
      tensors["weight"] = tensors_.at(weight);
      return net.add(op, tensors, precision);
    };
    const auto by_head = [&](const std::string& weight) {
      return layer_.reshaped(projected("layer_norm_linear", "x", weight),
                             fmt::format("-1,U,U,{},{}", kTriangleHeads, head_width_));
    };
    Symbols operands{
        {"bias", layer_.reshaped(projected("pair_bias", "z", "w_bias"), fmt::format("-1,1,{},U,U", kTriangleHeads))},
        {"mask", layer_.reshaped(layer_.permuted(tensors_.at("mask"), "0,2,1"), "-1,U,1,1,U")}};
    for (const std::string port : {"q", "k", "v"}) operands[port] = layer_.permuted(by_head("w_" + port), "0,2,3,1,4");
    const Symbol o = layer_.permuted(layer_.add("triangle_attention", "core", operands, {}, precision), "0,3,1,2,4");
    const Symbol gated = layer_.formula("sigmoid(g) * o", {{"g", by_head("w_g")}, {"o", o}});
    return net.add("linear",
                   {{"x", layer_.reshaped(gated, fmt::format("-1,U,U,{}", kTriangleHeads * head_width_))},
                    {"weight", tensors_.at("w_o")},
                    {"residual", tensors_.at("x")}},
                   precision);
  }

  LayerBuilder layer_;
  Symbols tensors_;
  std::int64_t head_width_;
  std::string precision_;
};

}  // namespace

Symbol attend_around_both_nodes(const LayerBuilder& track, const TrunkLayout& layout, const Symbol& z,
                                const Symbol& pair_mask, const PairWidths& widths, const std::string& precision) {
  const auto attend = [&](const char* layer, const std::string& node, const Symbol& pairs) {
    const Symbols tensors = triangle_tensors(track.child(layer), layout, pairs, pair_mask, widths);
    if (node == "ending" && layout.shares_bias_order)
      return ColumnAttention(track.child(layer), tensors, widths.head, precision).result();
    return track.add("triangle_attention_block", layer, tensors, {},
                     {{"node", node}, {"residual", true}, {"precision", precision}});
  };
  return attend("tri_att_end", "ending", attend("tri_att_start", "starting", z));
}

}  // namespace warpkiln::detail::models
