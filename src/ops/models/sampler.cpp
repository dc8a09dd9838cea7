#include <optional>

#include "base/fail.hpp"
#include "ops/blocks/operand_modes.hpp"
#include "ops/layers/params.hpp"
#include "ops/models/denoiser.hpp"
#include "ops/models/networks.hpp"
#include "ops/models/token_accumulator.hpp"

namespace warpkiln::detail::models {
namespace {

ParamSpec real_param(std::string name, std::string doc, double fallback) {
  return {
      .name = std::move(name), .kind = ParamSpec::Kind::real, .doc = std::move(doc), .fallback = fallback, .min = 0};
}

bool is_on(const Params& params, const std::string& name) { return params.contains(name) && flag_of(params, name); }

}  // namespace

Schema diffusion_schema(const Family& family) {
  const Settings& settings = family.settings;
  std::vector<ParamSpec> all = stack_depth_params();
  all.insert(all.end(),
             {operand_precision_param(), prefix_param(), count_param("tokens", "The example of U", 384, kMostTokens),
              count_param("samples", "The example of N", 1, 1024),
              real_param("sigma_data", "The spread of real positions", 16),
              real_param("gamma_0", "The share by which each step raises the noise", settings.gamma_0),
              real_param("gamma_min", "The noise level below which it does not", settings.gamma_min),
              real_param("noise_scale", "Multiplies the noise that is added", settings.noise_scale),
              real_param("step_scale", "Multiplies each step", settings.step_scale)});
  if (family.diffusion.given == DiffusionLayout::Given::all_conditions) {
    all.insert(all.end(), {dtype_param("bias_dtype", "Of the three pair biases", bf16),
                           flag("stacked_biases", "The biases have the layout that stack_bias gives")});
  }
  const auto add_on = [&](const char* name, const char* doc) { all.emplace_back(flag(name, doc)).fallback = true; };
  if (settings.aligns) add_on("alignment_reverse_diff", "Each step aligns the noisy positions to the denoised ones");
  if (!family.diffusion.token_accumulator.empty())
    add_on("accumulate_token_repr", "It also gathers the tokens of every step");
  return {std::move(all), {}, {}};
}

Network denoiser_network(const Family& family, const Params& params) {
  Network net;
  const Denoiser model(begin_module(net, params), family, params);
  const Symbol sigma = net.input("sigma", f32, {1});
  const Symbol noisy = net.input("noisy", f32, {"B", "N", model.atoms(), 3});
  net.output("denoised", model.denoise(noisy, sigma, model.embed_noise(sigma)).positions);
  return net;
}

// Algorithm 18 of AlphaFold 3, with Boltz's alignment as a choice.
Network sampler_network(const Family& family, const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const DiffusionLayout& layout = family.diffusion;
  const Denoiser model(module, family, params);
  const Value steps = net.size("steps", 200);
  const Symbol quaternions = net.input("quaternions", f32, {steps, "B", "N", 4});
  const Symbol translations = net.input("translations", f32, {steps, "B", "N", 3});
  const Symbol sigmas = net.input("sigmas", f32, {"steps + 1"});
  const Symbol noise = net.input("noise", f32, {"steps + 1", "B", "N", model.atoms(), 3});
  const auto at = [&](const Symbol& x, const Value& index) { return module.select(x, 0, index); };
  const auto run = [&](const Symbol& x, const Value& start, const Value& length) {
    return module.slice(x, 0, start, length);
  };

  const Symbol raised = module.formula(
      fmt::format("sigma * (1 + where(next > {}, {}, 0))", real_of(params, "gamma_min"), real_of(params, "gamma_0")),
      {{"sigma", run(sigmas, 0, steps)}, {"next", run(sigmas, 1, steps)}});
  const Symbol embeddings = model.embed_noise(raised);
  Symbols first{{"x", layout.is_given_start
                          ? net.add("copy", {{"x", at(noise, 0)}})
                          : module.formula("sigma * noise", {{"sigma", run(sigmas, 0, 1)}, {"noise", at(noise, 0)}})}};
  std::optional<TokenAccumulator> accumulator;
  if (is_on(params, "accumulate_token_repr")) {
    accumulator.emplace(module.child(layout.token_accumulator), raised, real_of(params, "sigma_data"),
                        model.glue_precision());
    first["tokens"] = accumulator->zeros();
  }

  const auto step = [&](const Symbols& carried) {
    const Symbol t = run(raised, "step", 1);
    Symbols motion{
        {"x", carried.at("x")}, {"quaternion", at(quaternions, "step")}, {"translation", at(translations, "step")}};
    if (layout.masks_positions) motion["mask"] = "atom_pad_mask";
    const Symbol moved = model.masked(net.add("centre_and_rotate", motion));
    Symbol noisy =
        module.formula(fmt::format("x + {} * sqrt((t - sigma) * (t + sigma)) * noise", real_of(params, "noise_scale")),
                       {{"x", moved}, {"t", t}, {"sigma", run(sigmas, "step", 1)}, {"noise", at(noise, "step + 1")}});
    const Denoiser::Result denoised = model.denoise(noisy, t, at(embeddings, "step"));
    if (is_on(params, "alignment_reverse_diff"))
      noisy = net.add("rigid_align", {{"x", noisy}, {"target", denoised.positions}, {"mask", "atom_pad_mask"}});
    Symbols next{
        {"x", module.formula(
                  fmt::format("x + {} * (next - t) / t * (x - denoised)", real_of(params, "step_scale")),
                  {{"x", noisy}, {"next", run(sigmas, "step + 1", 1)}, {"t", t}, {"denoised", denoised.positions}})}};
    if (accumulator) next["tokens"] = accumulator->updated(carried.at("tokens"), model.normed(denoised.tokens));
    return next;
  };
  const Symbols last = net.loop("step", steps, first, step);
  net.output("positions", last.at("x"));
  if (accumulator) net.output("token_repr", last.at("tokens"));
  return net;
}

}  // namespace warpkiln::detail::models
