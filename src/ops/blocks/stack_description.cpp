#include "ops/blocks/stack_description.hpp"

#include <cmath>

#include "ops/diffusion/samples.hpp"
#include "ops/layers/params.hpp"
#include "ops/reference/attention.hpp"
#include "ops/reference/elementwise.hpp"
#include "ops/reference/layers.hpp"

namespace warpkiln::detail {
namespace {

std::string key_norm_of(const Params& statics) {
  return statics.contains("key_norm") ? text_of(statics, "key_norm") : "shared";
}

/// One layer, for one sample.
class BlockFormula {
  using Array = reference::Array;

 public:
  BlockFormula(reference::Tape& tape, const Params& params, std::int64_t batch, std::int64_t layer)
      : tape_(tape), params_(params), batch_(batch), layer_(layer), key_norm_(key_norm_of(params)) {}

  Array attention(const Array& x, const Attend& attend) const {
    const Array for_queries = modulated(x, 0);
    const Array for_keys = key_norm_ == "shared" ? for_queries : modulated(key_norm_ == "chained" ? for_queries : x, 1);
    const std::int64_t heads = integer_of(params_, "H");
    const Array q = linear(tape_, for_queries, matrix("w_q"), tape_.read("b_q", {{0, {layer_}}, 1}));
    const Array o =
        attend({split_heads(tape_, q, heads), split_heads(tape_, projected(for_keys, "w_k"), heads),
                split_heads(tape_, projected(for_keys, "w_v"), heads),
                layer_bias().reshaped({1, heads, x.rows(), layer_bias_keys()}), tape_.read("mask", {{0, {batch_}}, 1}),
                1 / std::sqrt(amount(params_, "C") / amount(params_, "H"))});
    return updated(x, projected(sigmoid_gate(tape_, projected(for_queries, "w_g"), merge_heads(tape_, o)), "w_o"), 0);
  }

  Array transition(const Array& x) const {
    const Array normed = modulated(x, key_norm_ == "shared" ? 1 : 2);
    Array hidden = silu_gate(tape_, projected(normed, "w_a"), projected(normed, "w_b"));
    if (tape_.has("w_c")) hidden = multiply(tape_, hidden, projected(normed, "w_c"));
    return updated(x, projected(hidden, "w_s"), 1);
  }

 private:
  Array matrix(const std::string& name) const { return tape_.read(name, {{0, {layer_}}, 1, 2}); }
  Array projected(const Array& x, const std::string& weight) const { return linear(tape_, x, matrix(weight)); }
  Array layer_bias() const { return tape_.read("bias", {{0, {layer_}}, {1, {batch_}}, 2, 3, 4}); }
  std::int64_t layer_bias_keys() const { return tape_.read("bias", {4}).size(); }

  Array part_of(const std::string& name, std::int64_t part) const {
    return tape_.read(name, {{0, {batch_}}, {2, {layer_}}, {3, {part}}, 1, 4});
  }

  Array modulated(const Array& x, std::int64_t norm) const {
    const Array shift = part_of("shifts", norm);
    const double range = *tape_.read("ranges", {{0, {layer_}}}).values();
    for (double& value : std::span(shift.values(), static_cast<std::size_t>(shift.size()))) value *= range;
    return add(tape_, scale(tape_, normalise(tape_, x, {real_of(params_, "eps")}, {}), part_of("scales", norm)), shift);
  }

  Array updated(const Array& x, const Array& update, std::int64_t gate) const {
    return add(tape_, x, scale(tape_, update, part_of("gates", gate)));
  }

  reference::Tape& tape_;
  const Params& params_;
  std::int64_t batch_;
  std::int64_t layer_;
  std::string key_norm_;
};

}  // namespace

std::vector<ParamSpec> with_block_statics(std::vector<ParamSpec> own, std::int64_t layers, std::int64_t width,
                                          std::int64_t heads) {
  ParamSpec hidden = channel_count("hidden", "Channels inside the transition", 2 * width);
  hidden.max = 4096;
  own.insert(own.begin(), {heads_param(heads), hidden, dtype_param("bias_dtype", "Of the bias", f16),
                           own_mask_dtype_param(), usually_given("b_q"), usually_given("mask")});
  return with_stack_statics(std::move(own), layers, width);
}

std::vector<TensorSpec> stack_tensors(const Params& statics, const std::string& keys) {
  std::vector all{in_dtype(of_samples(activation("x", "The residual stream", {}), "C"), f32)};
  for (TensorSpec& spec : modulation_tensors(statics, Role::in, key_norm_of(statics) == "shared" ? "2" : "3")) {
    spec.differentiable = false;
    all.push_back(std::move(spec));
  }
  const Strings square{"layers", "C", "C"};
  const Strings widening{"layers", "hidden", "C"};
  all.insert(all.end(), {logit_bias("Is added to the logits", {"layers", "B", "H", "U", keys}),
                         weights("w_q", "Make the queries", square), weights("w_k", "Make the keys", square),
                         weights("w_v", "Make the values", square), weights("w_g", "Make the attention's gate", square),
                         weights("w_o", "Project the attention's result", square),
                         weights("w_a", "Make what the transition takes the SiLU of", widening),
                         weights("w_b", "Make the transition's second factor", widening),
                         weights("w_s", "Project the transition's result", {"layers", "C", "hidden"}),
                         optional(weights("w_c", "Make a third factor, as in Boltz", widening)),
                         bias("b_q", "Of the queries", {"layers", "C"}),
                         token_mask("Where it is zero, the key is dropped", {"B", "U"}),
                         in_dtype(of_samples(output("y", "The stream after the last block", {}), "C"), f32)});
  return all;
}

std::vector<Requirement> stack_size_rules(const OpScope& scope) { return {whole_samples(scope, "x", "scales")}; }

double stack_flops(const Params& params, double keys) {
  const double width = amount(params, "C");
  const double matrices = flag_of(params, "has_w_c") ? 4 : 3;
  return 2 * amount(params, "layers") * amount(params, "S") * amount(params, "U") * width *
         (5 * width + matrices * amount(params, "hidden") + 2 * keys);
}

reference::Array stack_maths(reference::Tape& tape, const Params& params, const reference::Grid& grid,
                             const Attend& attend) {
  std::vector<reference::Array> samples;
  for (const std::int64_t sample : grid[0]) {
    reference::Array x = tape.read("x", {{0, {sample}}, 1, 2});
    for (std::int64_t layer = 0; layer < integer_of(params, "layers"); ++layer) {
      const BlockFormula block(tape, params, sample / (integer_of(params, "S") / integer_of(params, "B")), layer);
      x = block.transition(block.attention(x, attend));
    }
    samples.push_back(tape.select(x, {0, {1, grid[1]}, 2}));
  }
  return concatenate(tape, samples);
}

std::vector<Factor> with_stack_factors(std::vector<Factor> own) {
  own.insert(own.end(),
             {operand_modes(),
              {"",
               "",
               {"", {{"x", unaligned()}, {"w_q", reversed()}, {"w_s", padded()}, {"mask", reversed()}}},
               {"", {{"bias", ordered({1, 3, 4, 0, 2})}, {"shifts", shifted()}}}},
              on_or_off("has_w_c"),
              {"", "bias_dtype=bf16 has_b_q=false", "bias_dtype=f32 weight_dtype=bf16", "weight_dtype=f16 eps=0.01"},
              {"", "has_mask=false", "mask_dtype=f32"}});
  return own;
}

}  // namespace warpkiln::detail
