#include "ops/models/token_accumulator.hpp"

#include "base/fail.hpp"
#include "ops/models/denoiser.hpp"
#include "ops/models/joined_layers.hpp"

namespace warpkiln::detail::models {

TokenAccumulator::TokenAccumulator(LayerBuilder module, const Symbol& sigmas, double sigma_data, std::string precision)
    : module_(std::move(module)),
      precision_(std::move(precision)),
      noise_(module_.layer_norm(
          fourier_features(module_, {"fourier_embed.proj.weight", "fourier_embed.proj.bias", true}, sigmas, sigma_data),
          "norm_fourier", kFourierWidth)) {}

Symbol TokenAccumulator::zeros() const {
  return module_.expanded(module_.formula("0 * x", {{"x", module_.reshaped("token_pad_mask", "B,1,U,1")}}),
                          fmt::format("B,N,U,{}", kTokenWidth));
}

Symbol TokenAccumulator::updated(const Symbol& sum, const Symbol& tokens) const {
  const LayerBuilder block = module_.child("transition_block").with_norm_offsets(false);
  const JoinedParts cond{
      {sum, kTokenWidth},
      {module_.expanded(module_.select(noise_, 0, "step"), fmt::format("B,N,U,{}", kFourierWidth)), kFourierWidth}};
  const JoinedParts normed = joined_norm(block, cond, "adaln.s_norm", precision_);
  const auto biased = [&](const JoinedParts& parts, const std::string& layer) {
    return joined_linear(block, parts, layer, kTokenWidth, precision_,
                         {{"bias", block.weight(layer + ".bias", {kTokenWidth})}});
  };
  const Symbol x = block.formula(
      "sigmoid(scale) * x + shift",
      {{"scale", biased(normed, "adaln.s_scale")},
       {"x", block.net().add("layer_norm", {{"x", module_.layer_norm(tokens, "norm_next", kTokenWidth)}})},
       {"shift", joined_linear(block, normed, "adaln.s_bias", kTokenWidth, precision_)}});

  constexpr std::int64_t kHidden = 2 * kTokenWidth;
  const Symbol halves = block.linear(x, "swish_gate.0", {2 * kHidden, kTokenWidth}, precision_);
  const Symbol hidden =
      block.formula("silu(a) * b * c", {{"a", block.slice(halves, -1, kHidden, kHidden)},
                                        {"b", block.slice(halves, -1, 0, kHidden)},
                                        {"c", block.linear(x, "a_to_b", {kHidden, kTokenWidth}, precision_)}});
  return block.formula("sum + sigmoid(gate) * update",
                       {{"sum", sum},
                        {"gate", biased(cond, "output_projection.0")},
                        {"update", block.linear(hidden, "b_to_a", {kTokenWidth, kHidden}, precision_)}});
}

}  // namespace warpkiln::detail::models
