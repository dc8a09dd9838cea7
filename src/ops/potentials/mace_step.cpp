#include <algorithm>

#include "base/fail.hpp"
#include "ops/equivariant/front_attributes.hpp"
#include "ops/potentials/graph_op.hpp"
#include "ops/potentials/step_builder.hpp"
#include "ops/potentials/steps.hpp"

namespace warpkiln::detail::potentials {
namespace {

std::string respell_blocks(std::string_view text) {
  const Strings known{"plain", "residual", "density", "density_residual"};
  const Strings blocks = split(text, ',');
  for (const std::string& block : blocks) {
    if (std::ranges::count(known, block) == 0) reject("{}", unknown_name("block", block, known));
  }
  return join(blocks, ",");
}

/// x times one column of `factors`.
Features scaled(StepBuilder& step, const std::string& name, const Features& x, const Features& factors,
                std::size_t column) {
  const auto blocks = blocks_of(x.irreps, polynomial::Layout::ir_mul);
  polynomial::Polynomial product{.indices = {},
                                 .inputs = {{"x", blocks}, {"factors", {{factors.irreps.front().multiplicity, 1}}}},
                                 .outputs = {{"out", blocks}},
                                 .products = {{{blocks.front().size, 1, 1}, {0, "u"}, {{0, "u"}, {1, ""}}, {}}}};
  for (std::size_t segment = 0; segment < product.outputs.front().segments().size(); ++segment)
    product.products.front().paths.push_back({1, {segment, segment, column}});
  return step.evaluate(name, product, {{"x", x.symbol}, {"factors", factors.symbol}}, x.irreps);
}

}  // namespace

Schema mace_schema() {
  Schema schema{step_params(6, "128x0e,128x0e+128x1o,128x0e", "1x0e+1x1o+1x2e+1x3o"), {}, {}};
  schema.statics.push_back(
      text_attribute("blocks", "The kind of each interaction", "density,density_residual", respell_blocks));
  schema.statics.push_back(count_param("correlation", "The degree of the product basis", 3, 3));
  schema.statics.push_back(count_param("readout_width", "Of the last readout's hidden layer", 16, 4096));
  schema.statics.push_back(flag_param("repulsion", "The energy has a term for each pair of atoms"));
  return schema;
}

Network mace_step(const Params& params) {
  StepBuilder step(params);
  const Strings blocks = split(text_of(params, "blocks"), ',');
  if (blocks.size() + 1 != step.layers().size())
    reject("blocks has {} layers, but features has {}; make them agree", blocks.size(), step.layers().size() - 1);
  const polynomial::Irreps harmonics = irreps_of(params, "harmonics");
  const std::int64_t channels = step.layers().front().front().multiplicity;
  polynomial::Irreps basis = harmonics;
  for (auto& entry : basis) entry.multiplicity = channels;

  // One small convolution sums every layer's density, and the repulsion after those.
  std::vector<StepBuilder::LinearInput> readouts;
  Features factors;
  const bool has_density = text_of(params, "blocks").find("density") != std::string::npos;
  if (has_density || flag_of(params, "repulsion")) {
    const Features sums =
        step.convolution("pairs", step.embedding("pairs.ones", std::ssize(blocks) + 1), scalars(1), scalars(1));
    if (has_density) factors = step.map("densities", sums, "1 / (1 + x)", "-1 / ((1 + x) * (1 + x))");
    if (flag_of(params, "repulsion")) readouts.push_back({sums, "repulsion"});
  }

  Features x = step.embedding("embedding", channels);
  for (std::size_t layer = 0; layer < blocks.size(); ++layer) {
    const auto name = [&](const char* part) { return fmt::format("layers.{}.{}", layer, part); };
    const auto linear = [&](const char* part, const Features& from, const polynomial::Irreps& to,
                            bool by_species = false) {
      return step.linear(name(part), to, {{from, name(part), by_species}});
    };
    const bool is_residual = blocks[layer].ends_with("residual");
    const polynomial::Irreps& out = step.layers()[layer + 1];
    Features message = step.convolution(name("convolution"), linear("up", x, x.irreps), harmonics, basis);
    message = linear("down", message, basis);
    if (blocks[layer].starts_with("density")) message = scaled(step, name("normalised"), message, factors, layer);
    if (!is_residual) message = linear("skip", message, basis, true);
    std::vector<StepBuilder::LinearInput> update{
        {step.contraction(name("contraction"), message, out, integer_of(params, "correlation")), name("mix")}};
    if (is_residual) update.push_back({x, name("skip"), true});
    x = step.linear(name("mix"), out, update);
    const bool is_last = layer + 1 == blocks.size();
    readouts.push_back({is_last ? step.activation(name("activation"),
                                                  linear("hidden", x, scalars(integer_of(params, "readout_width"))))
                                : x,
                        name("readout")});
  }
  return step.finish(step.linear("readouts", scalars(1), readouts));
}

}  // namespace warpkiln::detail::potentials
