#include "ops/models/boltz2_diffusion.hpp"

#include <numbers>

#include "base/fail.hpp"
#include "ops/blocks/operand_modes.hpp"
#include "ops/layers/params.hpp"
#include "ops/models/boltz_layers.hpp"

namespace warpkiln::detail::boltz {
namespace {

constexpr std::int64_t kTokenWidth = 768;
constexpr std::int64_t kFourierWidth = 256;

/// Declares the inputs that do not change with the noise, and adds the denoiser's nodes.
class Denoiser {
 public:
  Denoiser(Network& net, const Params& params)
      : net_(net),
        module_(begin_module(net, params).child("score_model")),
        params_(params),
        precision_(text_of(params, "precision")),
        glue_(precision_ == "tf32x3" ? "tf32x3" : "tf32") {
    net.size("N", integer_of(params, "samples"));
    net.size("A", 8 * integer_of(params, "tokens"));
    net.input("s", f32, {"B", "U", kTokenWidth});
    for (const char* name : {"q", "c"}) net.input(name, f32, {"B", "A", kAtomWidth});
    declare_bias("token_trans_bias", "U", "U", params.at("token_layers"), kTokenHeads);
    for (const char* name : {"atom_enc_bias", "atom_dec_bias"})
      declare_bias(name, "A", kAtomKeys, params.at("atom_layers"), kAtomHeads);
    net.input("token_pad_mask", f32, {"B", "U"});
    net.input("atom_pad_mask", f32, {"B", "A"});
    net.input("atom_token", i64, {"B", "A"});
  }

  /// [levels, width], for noise levels [levels].
  Symbol embed_noise(const Symbol& sigmas) {
    const std::string layer = "single_conditioner.";
    const Symbol waves = module_.formula(
        fmt::format("cos({} * (log(max(sigma / {}, 1e-20)) / 4 * w + b))", 2 * std::numbers::pi, sigma_data()),
        {{"sigma", module_.reshaped(sigmas, "-1,1")},
         {"w", module_.reshaped(module_.weight(layer + "fourier_embed.proj.weight", {kFourierWidth, 1}), "-1")},
         {"b", module_.weight(layer + "fourier_embed.proj.bias", {kFourierWidth})}});
    return normed_linear(waves, layer + "norm_fourier", layer + "fourier_to_single", {kTokenWidth, kFourierWidth});
  }

  /// `noisy` is [B, N, A, 3], `sigma` one number, and `embedding` its row of `embed_noise`.
  Symbol denoise(const Symbol& noisy, const Symbol& sigma, const Symbol& embedding) {
    const Symbol s = condition_tokens(embedding);
    const Symbol q = atom_stack("atom_attention_encoder.atom_encoder", "atom_enc_bias", embed_positions(noisy, sigma));
    const Symbol widened =
        module_.linear(q, "atom_attention_encoder.atom_to_token_trans.0", {kTokenWidth, kAtomWidth}, glue_);
    const Symbol base = normed_linear(s, "s_to_a_linear.0", "s_to_a_linear.1", {kTokenWidth, kTokenWidth});
    Symbol a = net_.add("atoms_to_tokens", {{"x", widened}, {"token", "atom_token"}, {"base", base}});
    a = stack("diffusion_transformer", "token_transformer", integer_of(params_, "token_layers"), kTokenWidth, s,
              {{"x", a}, {"bias", "token_trans_bias"}, {"mask", "token_pad_mask"}});
    a = normed_linear(a, "a_norm", "atom_attention_decoder.a_to_q_trans", {kAtomWidth, kTokenWidth});
    const Symbol decoded = atom_stack("atom_attention_decoder.atom_decoder", "atom_dec_bias",
                                      net_.add("tokens_to_atoms", {{"x", a}, {"token", "atom_token"}, {"base", q}}));
    const std::string head = "atom_attention_decoder.atom_feat_to_atom_pos_update.";
    return module_.formula(
        fmt::format("{0} * {0} / (t * t + {0} * {0}) * x + t * {0} * rsqrt(t * t + {0} * {0}) * update", sigma_data()),
        {{"t", sigma}, {"x", noisy}, {"update", normed_linear(decoded, head + "0", head + "1", {3, kAtomWidth})}});
  }

  const LayerBuilder& module() const { return module_; }

 private:
  double sigma_data() const { return real_of(params_, "sigma_data"); }

  void declare_bias(const std::string& name, const Value& queries, const Value& keys, const Value& layers,
                    std::int64_t heads) {
    net_.input(name, dtype_of(params_, "bias_dtype"),
               flag_of(params_, "stacked_biases") ? SymbolicShape{layers, "B", heads, queries, keys}
                                                  : SymbolicShape{"B", queries, keys, layers, heads});
  }

  Symbol normed_linear(const Symbol& x, const std::string& norm, const std::string& layer, const Shape& shape,
                       bool biased = false) {
    return module_.normed_linear(x, norm, layer, shape, glue_, biased);
  }

  Symbol condition_tokens(const Symbol& embedding) {
    const Symbol embedded = normed_linear("s", "single_conditioner.norm_single", "single_conditioner.single_embed",
                                          {kTokenWidth, kTokenWidth}, true);
    Symbol s = module_.formula("s + e", {{"s", embedded}, {"e", embedding}});
    for (const char* layer : {"single_conditioner.transitions.0", "single_conditioner.transitions.1"})
      s = transition(module_, layer, s, kTokenWidth, 2 * kTokenWidth, glue_);
    return s;
  }

  /// A product of depth 3 is cheaper as a formula.
  Symbol embed_positions(const Symbol& noisy, const Symbol& sigma) {
    const Symbol matrix = module_.transposed_weight("atom_attention_encoder.r_to_q_trans", {kAtomWidth, 3});
    Symbols tensors{{"q", module_.reshaped("q", fmt::format("B,1,A,{}", kAtomWidth))}, {"t", sigma}};
    for (const int axis : {0, 1, 2}) {
      tensors[fmt::format("x{}", axis)] = module_.slice(noisy, 3, axis, 1);
      tensors[fmt::format("w{}", axis)] = module_.select(matrix, 0, axis);
    }
    return module_.formula(fmt::format("q + (x0 * w0 + x1 * w1 + x2 * w2) * rsqrt(t * t + {0} * {0})", sigma_data()),
                           tensors);
  }

  Symbol atom_stack(const std::string& module, const Symbol& bias, const Symbol& x) {
    return stack("atom_transformer", module + ".diffusion_transformer", integer_of(params_, "atom_layers"), kAtomWidth,
                 "c", {{"x", x}, {"bias", bias}, {"mask", "atom_pad_mask"}});
  }

  Symbol stack(const std::string& op, const std::string& module, std::int64_t layers, std::int64_t width,
               const Symbol& cond, Symbols tensors) {
    const auto stacked = [&](const std::string& name, Shape shape) {
      shape.insert(shape.begin(), layers);
      return module_.weight(fmt::format("{}.layers.{{0..{}}}.{}", module, layers - 1, name), shape);
    };
    const std::string norms = "{adaln,transition.adaln}.";
    const std::string gates = "{output_projection.0,transition.output_projection.0}.";
    const Symbol modulation = net_.add("block_modulation",
                                       {{"cond", cond},
                                        {"w_scale", stacked(norms + "s_scale.weight", {2, width, width})},
                                        {"b_scale", stacked(norms + "s_scale.bias", {2, width})},
                                        {"w_shift", stacked(norms + "s_bias.weight", {2, width, width})},
                                        {"cond_norm_weight", stacked(norms + "s_norm.weight", {2, width})},
                                        {"w_gate", stacked(gates + "weight", {2, width, width})},
                                        {"b_gate", stacked(gates + "bias", {2, width})}},
                                       {{"precision", precision_}}, module + ".modulation");
    for (const std::string port : {"scales", "shifts", "gates", "ranges"})
      tensors[port] = fmt::format("{}:{}", modulation, port);
    for (const std::string letter : {"q", "k", "v", "g", "o"})
      tensors["w_" + letter] = stacked(fmt::format("pair_bias_attn.proj_{}.weight", letter), {width, width});
    // Boltz's SwiGLU takes the SiLU of its second half.
    const Symbol halves = stacked("transition.swish_gate.0.weight", {4 * width, width});
    const auto half = [&](std::int64_t which) { return module_.slice(halves, 1, which * 2 * width, 2 * width); };
    tensors.insert({{"b_q", stacked("pair_bias_attn.proj_q.bias", {width})},
                    {"w_a", half(1)},
                    {"w_b", half(0)},
                    {"w_c", stacked("transition.a_to_b.weight", {2 * width, width})},
                    {"w_s", stacked("transition.b_to_a.weight", {width, 2 * width})}});
    if (!flag_of(params_, "stacked_biases")) tensors["bias"] = net_.add("stack_bias", {{"z", tensors.at("bias")}});
    return net_.add(op, tensors, {{"precision", precision_}}, module);
  }

  Network& net_;
  LayerBuilder module_;
  const Params& params_;
  std::string precision_;
  std::string glue_;  // The precision of the layers between the stacks, which stay in f32.
};

ParamSpec real_param(std::string name, std::string doc, double fallback) {
  return {
      .name = std::move(name), .kind = ParamSpec::Kind::real, .doc = std::move(doc), .fallback = fallback, .min = 0};
}

}  // namespace

Schema diffusion_schema() {
  ParamSpec aligns = flag("alignment_reverse_diff", "Each step aligns the noisy positions to the denoised ones");
  aligns.fallback = true;
  std::vector<ParamSpec> all = stack_depth_params();
  all.insert(all.end(), {operand_precision_param(), dtype_param("bias_dtype", "Of the three pair biases", bf16),
                         flag("stacked_biases", "The biases have the layout that stack_bias gives"),
                         models::prefix_param(), count_param("tokens", "The example of U", 384, kMostTokens),
                         count_param("samples", "The example of N", 1, 1024),
                         real_param("sigma_data", "The spread of real positions", 16),
                         real_param("gamma_0", "The share by which each step raises the noise", 0.8),
                         real_param("gamma_min", "The noise level below which it does not", 1),
                         real_param("noise_scale", "Multiplies the noise that is added", 1.003),
                         real_param("step_scale", "Multiplies each step", 1.5), aligns});
  return {std::move(all), {}, {}};
}

Network denoiser(const Params& params) {
  Network net;
  Denoiser model(net, params);
  const Symbol sigma = net.input("sigma", f32, {1});
  net.output("denoised", model.denoise(net.input("noisy", f32, {"B", "N", "A", 3}), sigma, model.embed_noise(sigma)));
  return net;
}

// Algorithm 18 of AlphaFold 3, with Boltz's alignment.
Network sampler(const Params& params) {
  Network net;
  Denoiser model(net, params);
  const Value steps = net.size("steps", 200);
  const Symbol quaternions = net.input("quaternions", f32, {steps, "B", "N", 4});
  const Symbol translations = net.input("translations", f32, {steps, "B", "N", 3});
  const Symbol sigmas = net.input("sigmas", f32, {"steps + 1"});
  const Symbol noise = net.input("noise", f32, {"steps + 1", "B", "N", "A", 3});
  const LayerBuilder& module = model.module();
  const auto at = [&](const Symbol& x, const Value& index) { return module.select(x, 0, index); };
  const auto run = [&](const Symbol& x, const Value& start, const Value& length) {
    return module.slice(x, 0, start, length);
  };

  const Symbol raised = module.formula(
      fmt::format("sigma * (1 + where(next > {}, {}, 0))", real_of(params, "gamma_min"), real_of(params, "gamma_0")),
      {{"sigma", run(sigmas, 0, steps)}, {"next", run(sigmas, 1, steps)}});
  const Symbol embeddings = model.embed_noise(raised);
  const Symbol first = module.formula("sigma * noise", {{"sigma", run(sigmas, 0, 1)}, {"noise", at(noise, 0)}});
  const auto step = [&](const Symbols& carried) -> Symbols {
    const Symbol t = run(raised, "step", 1);
    const Symbol moved = net.add(
        "centre_and_rotate",
        {{"x", carried.at("x")}, {"quaternion", at(quaternions, "step")}, {"translation", at(translations, "step")}});
    Symbol noisy =
        module.formula(fmt::format("x + {} * sqrt((t - sigma) * (t + sigma)) * noise", real_of(params, "noise_scale")),
                       {{"x", moved}, {"t", t}, {"sigma", run(sigmas, "step", 1)}, {"noise", at(noise, "step + 1")}});
    const Symbol denoised = model.denoise(noisy, t, at(embeddings, "step"));
    if (flag_of(params, "alignment_reverse_diff"))
      noisy = net.add("rigid_align", {{"x", noisy}, {"target", denoised}, {"mask", "atom_pad_mask"}});
    return {
        {"x", module.formula(fmt::format("x + {} * (next - t) / t * (x - denoised)", real_of(params, "step_scale")),
                             {{"x", noisy}, {"next", run(sigmas, "step + 1", 1)}, {"t", t}, {"denoised", denoised}})}};
  };
  net.output("positions", net.loop("step", steps, {{"x", first}}, step).at("x"));
  return net;
}

}  // namespace warpkiln::detail::boltz
