#include "base/fail.hpp"
#include "ops/equivariant/front_attributes.hpp"
#include "ops/potentials/step_builder.hpp"
#include "ops/potentials/steps.hpp"

namespace warpkiln::detail::potentials {
namespace {

/// What a gate takes to give `out`: its scalars, then a scalar for each copy of the other irreps, then those irreps.
polynomial::Irreps before_gate(polynomial::Irreps out) {
  for (std::size_t entry = 0; entry < out.size(); ++entry) {
    const bool fits = entry == 0 ? out[0].irrep == polynomial::Irrep{} : out[entry].irrep.degree > 0;
    if (!fits) reject("a layer gives {}, but must give even scalars first and no others", format_irreps(out));
    if (entry > 0) out.front().multiplicity += out[entry].multiplicity;
  }
  return out;
}

Features gated(StepBuilder& step, const std::string& name, const Features& x, const polynomial::Irreps& out) {
  const auto blocks = blocks_of(out, polynomial::Layout::ir_mul);
  polynomial::Polynomial gate{.indices = {},
                              .inputs = {{"x", {}}},
                              .outputs = {{"out", blocks}},
                              .products = {{{blocks.front().size, 1, 1}, {0, "u"}, {{0, "u"}}, {{1, {0, 0}}}}}};
  for (const polynomial::Block& block : blocks) gate.inputs.front().blocks.push_back({1, block.size});
  for (std::size_t entry = 1, segment = 1; entry < blocks.size(); ++entry) {
    gate.inputs.front().blocks.push_back(blocks[entry]);
    gate.products.push_back({{blocks[entry].size, 1, 1}, {0, "u"}, {{0, "u"}, {0, "u"}}, {}});
    for (std::int64_t each = 0; each < blocks[entry].count; ++each, ++segment)
      gate.products.back().paths.push_back({1, {segment, entry, blocks.size() - 1 + segment}});
  }
  return step.evaluate(name, gate, {{"x", x.symbol}}, out);
}

}  // namespace

Schema sevennet_schema() {
  const std::string hidden = "128x0e+64x1e+32x2e";
  return {step_params(5, fmt::format("128x0e,{0},{0},{0},{0},128x0e", hidden), "1x0e+1x1e+1x2e"), {}, {}};
}

Network sevennet_step(const Params& params) {
  StepBuilder step(params);
  Features x = step.embedding("embedding", step.layers().front().front().multiplicity);
  for (std::size_t layer = 0; layer + 1 < step.layers().size(); ++layer) {
    const auto name = [&](const char* part) { return fmt::format("layers.{}.{}", layer, part); };
    const polynomial::Irreps& out = step.layers()[layer + 1];
    const Features message = step.convolution(name("convolution"), step.linear(name("up"), x.irreps, {{x, name("up")}}),
                                              irreps_of(params, "harmonics"), out, true);
    x = step.linear(name("down"), before_gate(out), {{message, name("down")}, {x, name("skip")}});
    x = step.activation(name("activation"), x);
    if (out.size() > 1) x = gated(step, name("gate"), x, out);
  }
  return step.finish(step.linear("readout", scalars(1), {{x, "readout"}}));
}

}  // namespace warpkiln::detail::potentials
