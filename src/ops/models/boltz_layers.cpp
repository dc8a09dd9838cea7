#include "ops/models/boltz_layers.hpp"

#include "base/dtypes.hpp"
#include "ops/description/vocabulary.hpp"

namespace warpkiln::detail::boltz {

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

}  // namespace warpkiln::detail::boltz
