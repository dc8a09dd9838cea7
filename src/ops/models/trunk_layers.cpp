#include "ops/models/trunk_layers.hpp"

#include "base/dtypes.hpp"
#include "base/fail.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/models/triangle_attention.hpp"

namespace warpkiln::detail::models {
namespace {

Symbol single_track(const LayerBuilder& block, const TrunkLayout& layout, const Tracks& tracks, const Symbol& mask,
                    const Precisions& precisions) {
  // Apart from the attention, so that only the pair track's precision touches z.
  const LayerBuilder z_norm = block.child(layout.single_bias.norm);
  const Symbol bias = block.add("pair_bias", layout.single_bias.linear,
                                {{"z", tracks.z},
                                 {"norm_weight", z_norm.weight("weight", {kPairWidth})},
                                 {"norm_bias", z_norm.weight("bias", {kPairWidth})}},
                                {{"weight", "weight", {kTokenHeads, kPairWidth}}}, {{"precision", precisions.pair}});
  Symbols tensors{{"s", tracks.s},
                  {"z", bias},
                  {"mask", mask},
                  {"b_q", block.weight(layout.single_attention + "q.bias", {kSingleWidth})}};
  for (const std::string part : {"weight", "bias"})
    tensors["s_norm_" + part] = block.child(layout.single_norm).weight(part, {kSingleWidth});
  for (const std::string letter : {"q", "k", "v", "g", "o"})
    tensors["w_" + letter] =
        block.child(layout.single_attention + letter).weight("weight", {kSingleWidth, kSingleWidth});
  const Symbol attended = block.add("attention_pair_bias", "single_attention", tensors, {},
                                    {{"projected", true}, {"residual", true}, {"precision", precisions.single}});
  return transition(block, layout, layout.single_transition, attended, kSingleWidth, 4 * kSingleWidth,
                    precisions.single);
}

Symbol multiply_triangles(const LayerBuilder& track, const TrunkLayout& layout, const std::string& layer,
                          Symbols tensors, const PairWidths& widths, const Params& attributes) {
  const auto& names = layout.multiply;
  const auto of_a_and_b = [&](const std::string& name) {
    const LayerBuilder both = track.child(layer).child(name);
    if (name.find('{') == std::string::npos) return both.weight("weight", {2 * widths.multiply, widths.pairs});
    return track.reshaped(both.weight("weight", {2, widths.multiply, widths.pairs}),
                          fmt::format("-1,{}", widths.pairs));
  };
  tensors.insert({{"p_in_weight", of_a_and_b(names.p_in)}, {"g_in_weight", of_a_and_b(names.g_in)}});
  return track.add("triangle_multiply", layer, tensors,
                   {{"norm_in_weight", names.norm_in + ".weight", {widths.pairs}},
                    {"norm_in_bias", names.norm_in + ".bias", {widths.pairs}},
                    {"norm_out_weight", names.norm_out + ".weight", {widths.multiply}},
                    {"norm_out_bias", names.norm_out + ".bias", {widths.multiply}},
                    {"p_out_weight", names.p_out + ".weight", {widths.pairs, widths.multiply}},
                    {"g_out_weight", names.g_out + ".weight", {widths.pairs, widths.pairs}}},
                   attributes);
}

}  // namespace

Precisions Precisions::of(const Params& params) {
  const std::string single = text_of(params, "single_precision");
  return {params.contains("pair_precision") ? text_of(params, "pair_precision") : single, single};
}

DType Precisions::pair_dtype() const { return parse_dtype(pair).value_or(f32); }

Schema pair_schema(const Family& family, std::vector<ParamSpec> own) {
  own.push_back(choice_param("pair_precision", "Of the products that the model makes under autocast",
                             {"bf16", "f16", "tf32", "tf32x3"}));
  own.back().fallback = family.settings.pair_precision;
  return f32_schema(std::move(own));
}

Schema f32_schema(std::vector<ParamSpec> own) {
  own.insert(own.end(),
             {choice_param("single_precision", "Of the products that the model makes in f32", {"tf32", "tf32x3"}),
              prefix_param(), count_param("tokens", "The example of U", 384, kMostTokens)});
  return {std::move(own), {}, {}};
}

std::vector<ParamSpec> stack_depth_params() {
  return {count_param("token_layers", "Of the token transformer", 24, 64),
          count_param("atom_layers", "Of the atom encoder, and of the decoder", 3, 64)};
}

LayerBuilder begin_module(Network& net, const Params& params) {
  net.size("B", 1);
  net.size("U", integer_of(params, "tokens"));
  return {net, text_of(params, "prefix")};
}

Symbol transition(const LayerBuilder& module, const TrunkLayout& layout, const std::string& layer, const Symbol& x,
                  std::int64_t width, std::int64_t hidden, const std::string& precision) {
  const auto& names = layout.transition;
  return module.add("transition", layer, {{"x", x}},
                    {{"norm_weight", names.norm + ".weight", {width}},
                     {"norm_bias", names.norm + ".bias", {width}},
                     {"w_a", names.a + ".weight", {hidden, width}},
                     {"w_b", names.b + ".weight", {hidden, width}},
                     {"w_s", names.out + ".weight", {width, hidden}}},
                    {{"residual", true}, {"precision", precision}});
}

Symbol pair_block(const LayerBuilder& block, const TrunkLayout& layout, const PairTrack& track, Symbol z,
                  const Symbol& pair_mask, const std::string& precision, const PairWidths& widths) {
  const LayerBuilder layers = block.inside(track.path);
  for (const auto& [layer, direction] : {std::pair("tri_mul_out", "outgoing"), std::pair("tri_mul_in", "incoming")}) {
    z = multiply_triangles(layers, layout, layer, {{"x", z}, {"mask", pair_mask}}, widths,
                           {{"direction", direction}, {"residual", true}, {"precision", precision}});
  }
  z = attend_around_both_nodes(layers, layout, z, pair_mask, widths, precision);
  return transition(layers, layout, track.transition, z, widths.pairs, widths.transition, precision);
}

Tracks pairformer_stack(const LayerBuilder& module, const TrunkLayout& layout, std::int64_t blocks, Tracks tracks,
                        const Symbol& mask, const Symbol& pair_mask, const Precisions& precisions) {
  for (std::int64_t index = 0; index < blocks; ++index) {
    const LayerBuilder block = module.child(fmt::format("{}.{}", layout.blocks, index));
    tracks.z = pair_block(block, layout, layout.pair_track, tracks.z, pair_mask, precisions.pair);
    tracks.s = single_track(block, layout, tracks, mask, precisions);
  }
  return tracks;
}

Symbol for_each_sample(const LayerBuilder& module, const Symbol& x, const std::string& shape) {
  return module.reshaped(module.expanded(module.reshaped(x, "B,1," + shape), "B,N," + shape), "B * N," + shape);
}

Symbol pair_mask_of(const LayerBuilder& module, const Symbol& mask) {
  return module.formula("i * j", {{"i", module.reshaped(mask, "-1,U,1")}, {"j", module.reshaped(mask, "-1,1,U")}});
}

Symbol distance(const LayerBuilder& module, const Symbol& from, const Symbol& to) {
  Symbols tensors;
  Strings squares;
  for (const int axis : {0, 1, 2}) {
    tensors[fmt::format("i{}", axis)] = module.slice(from, -1, axis, 1);
    tensors[fmt::format("j{}", axis)] = module.slice(to, -1, axis, 1);
    squares.push_back(fmt::format("(i{0} - j{0}) * (i{0} - j{0})", axis));
  }
  return module.formula(fmt::format("sqrt({})", join(squares, " + ")), tensors);
}

std::string DistanceBins::formula() const {
  const double spacing = (last_edge - first_edge) / static_cast<double>(count - 2);
  // A NaN passes no edge in the models, and must not become an index here.
  return fmt::format("where(distance > {0}, min(-floor(({0} - distance) / {1}), {2}), 0)", first_edge, spacing,
                     count - 1);
}

}  // namespace warpkiln::detail::models
