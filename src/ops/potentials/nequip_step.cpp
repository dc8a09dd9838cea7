// NequIP's architecture, which SevenNet has too.
#include <algorithm>

#include "base/fail.hpp"
#include "ops/equivariant/front_attributes.hpp"
#include "ops/potentials/graph_op.hpp"
#include "ops/potentials/step_builder.hpp"
#include "ops/potentials/steps.hpp"

namespace warpkiln::detail::potentials {
namespace {

/// The row that a gate takes, as e3nn lays it out. Its irreps are sorted, and after the even scalars comes a scalar
/// for each copy of the irreps that are not scalars.
class Gate {
 public:
  explicit Gate(polynomial::Irreps out) : out_(std::move(out)) {
    for (std::size_t entry = 0; entry < out_.size(); ++entry) parts_.push_back({out_[entry], entry, false});
    for (std::size_t entry = 0; entry < out_.size(); ++entry) {
      const auto [copies, irrep] = out_[entry];
      if (copies == 0 || std::ranges::count(out_, irrep, &polynomial::IrrepCopies::irrep) > 1)
        reject("a layer gives {}, but must have one entry with copies for each irrep", format_irreps(out_));
      if (irrep.degree > 0) parts_.push_back({{copies, {}}, entry, true});
    }
    std::ranges::stable_sort(parts_, {}, [](const Part& part) { return part.copies.irrep; });
  }

  polynomial::Irreps input() const {
    polynomial::Irreps joined;
    for (const Part& part : parts_) {
      if (joined.empty() || joined.back().irrep != part.copies.irrep) joined.push_back({0, part.copies.irrep});
      joined.back().multiplicity += part.copies.multiplicity;
    }
    return joined;
  }

  /// The scalars of `x` have had their activation.
  Features apply(StepBuilder& step, const std::string& name, const Features& x) const {
    if (x.irreps == out_) return x;
    const std::vector<std::size_t> firsts = first_segments(out_);
    polynomial::Polynomial product{.indices = {},
                                   .inputs = {{"x", {}}},
                                   .outputs = {{"out", blocks_of(out_, polynomial::Layout::ir_mul)}},
                                   .products = {}};
    std::map<std::size_t, std::size_t> gates;  // The segment of each entry's.
    std::size_t segment = 0;
    for (const Part& part : parts_) {
      const int components = part.copies.irrep.components();
      product.inputs.front().blocks.push_back({components, part.copies.multiplicity});
      if (part.is_gate) {
        gates[part.entry] = segment++;
        continue;
      }
      product.products.push_back({{part.copies.multiplicity, 1, 1}, {0, "u"}, {{0, "u"}}, {}});
      polynomial::Product& own = product.products.back();
      if (components > 1) own.inputs.push_back({0, "u"});
      for (std::size_t each = 0; each < static_cast<std::size_t>(components); ++each) {
        own.paths.push_back({1, {firsts[part.entry] + each, segment++}});
        if (components > 1) own.paths.back().segments.push_back(gates.at(part.entry));
      }
    }
    return step.evaluate(name, product, {{"x", x.symbol}}, out_);
  }

 private:
  struct Part {
    polynomial::IrrepCopies copies;
    std::size_t entry;  // Of the result.
    bool is_gate;
  };

  polynomial::Irreps out_;
  std::vector<Part> parts_;
};

}  // namespace

Schema nequip_schema() {
  const std::string hidden = "128x0e+64x1e+32x2e";  // The defaults are SevenNet-0's.
  Schema schema{step_params(5, fmt::format("128x0e,{0},{0},{0},{0},128x0e", hidden), "1x0e+1x1e+1x2e"), {}, {}};
  schema.statics.push_back(flag_param("skip_by_species", "Each species has its own weights in a self-connection"));
  return schema;
}

Network nequip_step(const Params& params) {
  StepBuilder step(params);
  Features x = step.embedding("embedding", step.layers().front().front().multiplicity);
  for (std::size_t layer = 0; layer + 1 < step.layers().size(); ++layer) {
    const auto name = [&](const char* part) { return fmt::format("layers.{}.{}", layer, part); };
    const Gate gate(step.layers()[layer + 1]);
    const Features message = step.convolution(name("convolution"), step.linear(name("up"), x.irreps, {{x, name("up")}}),
                                              irreps_of(params, "harmonics"), gate.input(), true);
    x = step.linear(name("down"), gate.input(),
                    {{message, name("down")}, {x, name("skip"), flag_of(params, "skip_by_species")}});
    x = gate.apply(step, name("gate"), step.activation(name("activation"), x));
  }
  return step.finish(step.linear("readout", scalars(1), {{x, "readout"}}));
}

}  // namespace warpkiln::detail::potentials
