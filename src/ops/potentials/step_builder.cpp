#include "ops/potentials/step_builder.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "convolution/convolution.hpp"
#include "ops/equivariant/front_attributes.hpp"
#include "ops/potentials/graph_op.hpp"
#include "polynomial/algebra.hpp"
#include "polynomial/descriptor.hpp"
#include "polynomial/symmetric_contraction.hpp"
#include "polynomial/tensor_product.hpp"

namespace warpkiln::detail::potentials {
namespace {

using polynomial::Access;
using polynomial::Irreps;
using polynomial::Layout;
using polynomial::Polynomial;

std::string respell_layers(std::string_view text) {
  Strings layers = split(text, ',');
  if (layers.size() < 2) reject("give the irreps before the first layer and after each, with commas between them");
  for (std::string& each : layers) each = polynomial::respell_irreps(each);
  return join(layers, ",");
}

/// So that a node keeps no tensor alive that it does not read.
Polynomial without_unread_inputs(const Polynomial& whole) {
  Strings kept = names_of(whole.outputs);
  for (const polynomial::Product& product : whole.products) {
    for (const auto& factor : product.inputs) kept.push_back(whole.inputs[factor.operand].name);
  }
  Polynomial result = polynomial::restricted(whole, kept);
  const auto is_indexed = [](const auto& input) { return input.batch.front().kind == Access::Kind::indexed; };
  if (std::ranges::none_of(result.inputs, is_indexed)) result.indices.clear();
  return result;
}

/// The sums over all atoms of their energies and their virials.
Polynomial totals() {
  const std::vector<Access> shared{{Access::Kind::shared}};
  return {
      .indices = {},
      .inputs = {{"energies", {{1, 1}}}, {"virials", {{1, 9}}}},
      .outputs = {{"energy", {{1, 1}}, shared}, {"virial", {{1, 9}}, shared}},
      .products = {{{1, 1, 1}, {0, "u"}, {{0, "u"}}, {{1, {0, 0}}}}, {{9, 1, 1}, {1, "u"}, {{1, "u"}}, {{1, {0, 0}}}}}};
}

}  // namespace

std::vector<ParamSpec> step_params(double cutoff, const std::string& features, const std::string& harmonics) {
  return {real_dtype_param(),
          length_param("cutoff", "The distance within which atoms interact", cutoff),
          count_param("species", "How many the weights have", 2, 255),
          text_attribute("features", "The irreps before the first layer and after each", features, respell_layers),
          irreps_attribute("harmonics", "Each degree from 0 up, with its parity", harmonics),
          choice_param("signs", "Of the Clebsch-Gordan coefficients", {"e3nn_0_5", "e3nn_0_4"}),
          count_param("pieces", "Of the radial tables", 32, 1 << 15),
          {.name = "terms", .doc = "Of each piece's polynomial", .fallback = 8, .min = 2, .max = 16},
          flag_param("radial_by_species", "Each pair of species has its own radial tables")};
}

Irreps scalars(std::int64_t count) { return {{count, {}}}; }

StepBuilder::StepBuilder(const Params& params)
    : params_(params), dtype_(dtype_of(params, "dtype")), species_(integer_of(params, "species")) {
  for (const std::string& each : split(text_of(params, "features"), ','))
    layers_.push_back(polynomial::parse_irreps(each));
  if (layers_.front() != scalars(layers_.front().front().multiplicity))
    reject("the features before the first layer are {}, but must be scalars", format_irreps(layers_.front()));
  for (const SizeSpec& size : graph_sizes()) net_.size(size.name, size.example);
  const Symbols atoms{{"positions", net_.input("positions", f64, {"atoms", 3})},
                      {"cell", net_.input("cell", f64, {3, 3})},
                      {"periodic", net_.input("periodic", i32, {3})},
                      {"species", net_.input("species", i32, {"atoms"})}};
  net_.add(
      "neighbour_list", atoms,
      {{"cutoff", params.at("cutoff")}, {"dtype", dtype_}, {"senders.shape", "edges"}, {"vectors.shape", "edges,3"}},
      "list");
  weight("intervals", {integer_of(params, "pieces"), 2});
}

Symbol StepBuilder::weight(const std::string& name, const std::vector<std::int64_t>& shape) {
  return net_.weight(name, dtype_, shape);
}

void StepBuilder::record(const Symbol& result, Backward backward) {
  gradients_[result];
  tape_.emplace_back(result, std::move(backward));
}

Symbol StepBuilder::sum(const std::vector<Symbol>& terms) {
  Symbol total = terms.front();
  for (std::size_t each = 1; each < terms.size(); ++each)
    total = net_.add("elementwise", {{"a", total}, {"b", terms[each]}}, {{"formula", "a + b"}});
  return total;
}

Features StepBuilder::embedding(const std::string& name, std::int64_t width) {
  return {net_.add("gather", {{"x", weight(name + ".weight", {species_, width})}, {"index", "species"}}, {}, name),
          scalars(width)};
}

Symbol StepBuilder::add_polynomial(const std::string& name, const Polynomial& polynomial, const Symbols& tensors) {
  const Polynomial used = without_unread_inputs(polynomial);
  Symbols read;
  for (const auto& input : used.inputs) read[input.name] = tensors.at(input.name);
  for (const auto& index : used.indices) read[index.name] = tensors.at(index.name);
  return net_.add("segmented_polynomial", read, {{"polynomial", polynomial::format_descriptor(used)}}, name);
}

Features StepBuilder::evaluate(const std::string& name, const Polynomial& polynomial, const Symbols& tensors,
                               const Irreps& out) {
  Features result{add_polynomial(name, polynomial, tensors), out};
  Strings moving = names_of(polynomial.inputs);
  std::erase_if(moving, [&](const std::string& input) { return !moves(tensors.at(input)); });
  if (moving.empty()) return result;
  record(result.symbol, [=, this](const Symbol& gradient) {
    const std::string& output = polynomial.outputs.front().name;
    Symbols read = tensors;
    read["grad_" + output] = gradient;
    const Symbol node = add_polynomial(name + ".backward", polynomial::derivative(polynomial, {output}, moving), read);
    for (const std::string& input : moving)
      gradients_[tensors.at(input)].push_back(fmt::format("{}:grad_{}", node, input));
  });
  return result;
}

Features StepBuilder::linear(const std::string& name, const Irreps& out, const std::vector<LinearInput>& inputs) {
  constexpr polynomial::Normalization kPlain{.paths = polynomial::Normalization::Paths::none};
  Polynomial all{.indices = {{"species"}}, .inputs = {}, .outputs = {}, .products = {}};
  Symbols tensors{{"species", "species"}};
  for (const LinearInput& input : inputs) {
    Polynomial own = polynomial::tensor_product(polynomial::wire(input.x.irreps, {}, out, "linear", Layout::ir_mul),
                                                kPlain, Layout::ir_mul, polynomial::Signs::e3nn_0_5);
    const std::size_t first = all.inputs.size();
    for (auto& operand : own.inputs) operand.name += std::to_string(first / 2);
    auto& matrices = own.inputs.back();
    matrices.batch = {{input.by_species ? Access::Kind::indexed : Access::Kind::shared}};
    tensors[own.inputs.front().name] = input.x.symbol;
    tensors[matrices.name] = weight(input.weight + ".weight", {input.by_species ? species_ : 1, matrices.width()});
    for (polynomial::Product& product : own.products) {
      for (auto& factor : product.inputs) factor.operand += first;
      all.products.push_back(std::move(product));
    }
    all.inputs.insert(all.inputs.end(), own.inputs.begin(), own.inputs.end());
    all.outputs = own.outputs;
  }
  return evaluate(name, all, tensors, out);
}

Features StepBuilder::convolution(const std::string& name, const Features& x, const Irreps& harmonics,
                                  const Irreps& kept, bool reversed) {
  const Params attributes{{"x_irreps", format_irreps(x.irreps)},
                          {"harmonics", format_irreps(harmonics)},
                          {"out_irreps", format_irreps(kept)},
                          {"signs", params_.at("signs")},
                          {"reversed", reversed}};
  const convolution::Convolution product(convolution::Convolution::describe(
      format_irreps(x.irreps), format_irreps(harmonics), format_irreps(kept), text_of(params_, "signs")));
  const bool by_species = flag_of(params_, "radial_by_species");
  Symbols tensors{
      {"x", x.symbol},
      {"vectors", "list:vectors"},
      {"senders", "list:senders"},
      {"ends", "list:ends"},
      {"intervals", "intervals"},
      {"table", weight(name + ".table", {by_species ? species_ * (species_ + 1) / 2 : 1, integer_of(params_, "pieces"),
                                         integer_of(params_, "terms"), product.weights})}};
  if (by_species) tensors["species"] = "species";
  Features result{net_.add("edge_convolution", tensors, attributes, name), product.out};
  record(result.symbol, [=, this](const Symbol& gradient) {
    Symbols read = tensors;
    read["grad_out"] = gradient;
    const Symbol node = net_.add("edge_convolution_forces", read, attributes, name + ".backward");
    forces_.push_back(node + ":forces");
    virials_.push_back(node + ":virials");
    if (moves(x.symbol)) gradients_[x.symbol].push_back(node + ":grad_x");
  });
  return result;
}

Features StepBuilder::contraction(const std::string& name, const Features& x, const Irreps& out, std::int64_t degree) {
  const Params attributes{{"x_irreps", format_irreps(x.irreps)},
                          {"out_irreps", format_irreps(out)},
                          {"degree", degree},
                          {"layout", "ir_mul"},
                          {"signs", params_.at("signs")}};
  const Polynomial product =
      polynomial::symmetric_contraction(x.irreps, out, static_cast<int>(degree), Layout::ir_mul, signs_of(params_));
  const Symbols tensors{{"x", x.symbol},
                        {"weight", weight(name + ".weight", {species_, product.inputs.back().width()})},
                        {"elements", "species"}};
  Features result{net_.add("symmetric_contraction", tensors, attributes, name), out};
  record(result.symbol, [=, this](const Symbol& gradient) {
    Symbols read = tensors;
    read["grad_out"] = gradient;
    gradients_[x.symbol].push_back(net_.add("symmetric_contraction_backward", read, attributes, name + ".backward") +
                                   ":grad_x");
  });
  return result;
}

Features StepBuilder::map(const std::string& name, const Features& x, const std::string& value,
                          const std::string& slope, Symbols constants) {
  constants["x"] = x.symbol;
  Features result{net_.add("elementwise", constants, {{"formula", value}}, name), x.irreps};
  record(result.symbol, [=, this](const Symbol& gradient) {
    Symbols read = constants;
    read["gradient"] = gradient;
    gradients_[x.symbol].push_back(
        net_.add("elementwise", read, {{"formula", fmt::format("gradient * ({})", slope)}}, name + ".backward"));
  });
  return result;
}

Features StepBuilder::activation(const std::string& name, const Features& x) {
  const std::int64_t width = polynomial::Operand{"", blocks_of(x.irreps, Layout::ir_mul)}.width();
  return map(name, x, "where(gain > 0, gain * silu(x), where(gain < 0, -gain * tanh(x), x))",
             "where(gain > 0, gain * sigmoid(x) * (1 + x * sigmoid(-x)), "
             "where(gain < 0, -4 * gain * sigmoid(2 * x) * sigmoid(-2 * x), 1))",
             {{"gain", weight(name + ".gain", {width})}});
}

Network StepBuilder::finish(const Features& energies) {
  const Symbol scale = embedding("scale", 1).symbol;
  const Symbol shift =
      net_.add("gather", {{"x", net_.weight("shift.weight", f64, {species_, 1})}, {"index", "species"}});
  gradients_[energies.symbol].push_back(scale);
  for (std::size_t each = tape_.size(); each-- > 0;) {
    const auto& [result, backward] = tape_[each];
    if (!gradients_[result].empty()) backward(sum(gradients_[result]));
  }

  // A list that is not whole is empty, and what follows from that must not pass for a result.
  const Symbol fault = net_.add("slice", {{"x", "list:status"}}, {{"start", 1}, {"length", 1}});
  const auto unless_faulty = [&](const std::string& formula, Symbols tensors) {
    tensors["fault"] = fault;
    return net_.add("elementwise", tensors,
                    {{"formula", fmt::format("where(fault > 0, inf - inf, {})", formula)}, {"dtype", f64}});
  };
  const Symbol of_atoms =
      unless_faulty("e * scale + shift", {{"e", energies.symbol}, {"scale", scale}, {"shift", shift}});
  const Symbol total = add_polynomial(
      "totals", totals(), {{"energies", of_atoms}, {"virials", unless_faulty("v", {{"v", sum(virials_)}})}});
  net_.output("energies", of_atoms);
  net_.output("forces", unless_faulty("f", {{"f", sum(forces_)}}));
  net_.output("energy", total + ":energy");
  net_.output("virial", total + ":virial");
  net_.output("status", "list:status");
  return net_;
}

}  // namespace warpkiln::detail::potentials
