#include "ops/models/boltz_layers.hpp"

#include "base/dtypes.hpp"
#include "base/fail.hpp"
#include "ops/description/vocabulary.hpp"

namespace warpkiln::detail::boltz {
namespace {

Symbol single_track(const LayerBuilder& block, const Symbol& s, const Symbol& z, const Symbol& mask,
                    const Precisions& precisions) {
  // Apart from the attention, so that only the pair track's precision touches z.
  const Symbol bias = block.add("pair_bias", "attention.proj_z", {{"z", z}},
                                {{"norm_weight", "0.weight", {kPairWidth}},
                                 {"norm_bias", "0.bias", {kPairWidth}},
                                 {"weight", "1.weight", {kTokenHeads, kPairWidth}}},
                                {{"precision", precisions.pair}});
  const Shape square{kSingleWidth, kSingleWidth};
  const Symbol attended = block.add("attention_pair_bias", "attention",
                                    {{"s", s},
                                     {"z", bias},
                                     {"mask", mask},
                                     {"s_norm_weight", block.weight("pre_norm_s.weight", {kSingleWidth})},
                                     {"s_norm_bias", block.weight("pre_norm_s.bias", {kSingleWidth})}},
                                    {{"w_q", "proj_q.weight", square},
                                     {"b_q", "proj_q.bias", {kSingleWidth}},
                                     {"w_k", "proj_k.weight", square},
                                     {"w_v", "proj_v.weight", square},
                                     {"w_g", "proj_g.weight", square},
                                     {"w_o", "proj_o.weight", square}},
                                    {{"projected", true}, {"residual", true}, {"precision", precisions.single}});
  return transition(block, "transition_s", attended, kSingleWidth, 4 * kSingleWidth, precisions.single);
}

}  // namespace

Precisions::Precisions(const Params& params)
    : pair(text_of(params, "pair_precision")), single(text_of(params, "single_precision")) {}

DType Precisions::pair_dtype() const { return parse_dtype(pair).value_or(f32); }

Schema pair_schema(std::vector<ParamSpec> own) {
  own.insert(own.end(),
             {choice_param("pair_precision", "Of the products that Boltz makes under autocast",
                           {"bf16", "f16", "tf32", "tf32x3"}),
              choice_param("single_precision", "Of the products that Boltz makes in f32", {"tf32", "tf32x3"}),
              models::prefix_param(), count_param("tokens", "The example of U", 384, kMostTokens)});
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

Symbol transition(const LayerBuilder& module, const std::string& layer, const Symbol& x, std::int64_t width,
                  std::int64_t hidden, const std::string& precision) {
  return module.add("transition", layer, {{"x", x}},
                    {{"norm_weight", "norm.weight", {width}},
                     {"norm_bias", "norm.bias", {width}},
                     {"w_a", "fc1.weight", {hidden, width}},
                     {"w_b", "fc2.weight", {hidden, width}},
                     {"w_s", "fc3.weight", {width, hidden}}},
                    {{"residual", true}, {"precision", precision}});
}

Symbol pair_block(const LayerBuilder& block, Symbol z, const Symbol& pair_mask, std::int64_t width,
                  const std::string& precision) {
  constexpr std::int64_t kHeads = 4;
  constexpr std::int64_t kHeadChannels = kHeads * 32;
  for (const auto& [layer, direction] : {std::pair("tri_mul_out", "outgoing"), std::pair("tri_mul_in", "incoming")}) {
    z = block.add("triangle_multiply", layer, {{"x", z}, {"mask", pair_mask}},
                  {{"norm_in_weight", "norm_in.weight", {width}},
                   {"norm_in_bias", "norm_in.bias", {width}},
                   {"p_in_weight", "p_in.weight", {2 * width, width}},
                   {"g_in_weight", "g_in.weight", {2 * width, width}},
                   {"norm_out_weight", "norm_out.weight", {width}},
                   {"norm_out_bias", "norm_out.bias", {width}},
                   {"p_out_weight", "p_out.weight", {width, width}},
                   {"g_out_weight", "g_out.weight", {width, width}}},
                  {{"direction", direction}, {"residual", true}, {"precision", precision}});
  }
  for (const auto& [layer, node] : {std::pair("tri_att_start", "starting"), std::pair("tri_att_end", "ending")}) {
    z = block.add("triangle_attention_block", layer, {{"x", z}, {"mask", pair_mask}},
                  {{"norm_weight", "layer_norm.weight", {width}},
                   {"norm_bias", "layer_norm.bias", {width}},
                   {"w_bias", "linear.weight", {kHeads, width}},
                   {"w_q", "mha.linear_q.weight", {kHeadChannels, width}},
                   {"w_k", "mha.linear_k.weight", {kHeadChannels, width}},
                   {"w_v", "mha.linear_v.weight", {kHeadChannels, width}},
                   {"w_g", "mha.linear_g.weight", {kHeadChannels, width}},
                   {"w_o", "mha.linear_o.weight", {width, kHeadChannels}}},
                  {{"node", node}, {"residual", true}, {"precision", precision}});
  }
  return transition(block, "transition_z", z, width, 4 * width, precision);
}

Tracks pairformer_stack(const LayerBuilder& module, std::int64_t blocks, Tracks tracks, const Symbol& mask,
                        const Symbol& pair_mask, const Precisions& precisions) {
  for (std::int64_t index = 0; index < blocks; ++index) {
    const LayerBuilder block = module.child(fmt::format("layers.{}", index));
    tracks.z = pair_block(block, tracks.z, pair_mask, kPairWidth, precisions.pair);
    tracks.s = single_track(block, tracks.s, tracks.z, mask, precisions);
  }
  return tracks;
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
  // A NaN passes no edge in Boltz, and must not become an index here.
  return fmt::format("where(distance > {0}, min(-floor(({0} - distance) / {1}), {2}), 0)", first_edge, spacing,
                     count - 1);
}

}  // namespace warpkiln::detail::boltz
