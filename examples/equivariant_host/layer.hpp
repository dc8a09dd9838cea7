// A MACE-shaped layer with random weights: a convolution, a linear map, a symmetric contraction and a readout.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <string>

#include "machine.hpp"
#include "structure.hpp"

struct Prediction {
  double energy;
  std::vector<Vector> forces;
};

/// An op and its backward, which takes the same attributes.
struct Step {
  Step(const warpkiln::Runtime& runtime, const std::string& name, const warpkiln::Params& attributes)
      : forward(runtime.op(name, attributes)), backward(runtime.op(name + "_backward", attributes)) {}

  warpkiln::Op forward;
  warpkiln::Op backward;
};

template <class Real>
class Layer {
  using Reals = Array<Real>;
  static constexpr std::int64_t kChannels = 32;
  static constexpr const char* kHidden = "32x0e+32x1o+32x2e";

 public:
  Layer(const warpkiln::Runtime& runtime, Machine& machine)
      : machine_(machine),
        convolution_(runtime, "tensor_product",
                     {{"a_irreps", "32x0e"}, {"b_irreps", "0e+1o+2e"}, {"out_irreps", kHidden}, {"graph", "sorted"}}),
        radial_(runtime, "indexed_linear",
                {{"in_channels", kRadialFunctions},
                 {"out_channels", convolution_.forward.width("weight")},
                 {"weights", "shared"},
                 {"precision", "tf32x3"}}),
        linear_(runtime, "tensor_product",
                {{"a_irreps", kHidden}, {"out_irreps", kHidden}, {"paths", "linear"}, {"shared_weight", true}}),
        contraction_(runtime, "symmetric_contraction", {{"x_irreps", kHidden}, {"out_irreps", "32x0e"}, {"degree", 3}}),
        readout_(runtime, "indexed_linear", {{"in_channels", kChannels}, {"out_channels", 1}}),
        embedding_(draw(kElements * kChannels)),
        radial_weight_(weight_of(radial_, 1)),
        linear_weight_(weight_of(linear_, 1)),
        contraction_weight_(weight_of(contraction_, kElements)),
        readout_weight_(weight_of(readout_, kElements)) {}

  Prediction predict(const Structure& structure) const {
    const Edges edges(structure.positions);
    const Array<std::int64_t> senders(machine_, edges.senders);
    const Array<std::int64_t> receivers(machine_, edges.receivers);
    const Array<std::int64_t> senders_order(machine_, edges.senders_order);
    const Array<std::int64_t> elements(machine_, structure.elements);
    const Array<std::int64_t> counts(machine_, counts_of(structure.elements));
    const Reals features(machine_, embedded(structure.elements), kChannels);
    const Reals harmonics(machine_, edges.harmonics.values, kHarmonics);
    const Reals radial(machine_, edges.radial.values, kRadialFunctions);

    // Each op reads its sizes and dtypes from the tensors.
    const auto forward = [&](const Step& step, std::int64_t rows, std::vector<warpkiln::NamedTensor>& tensors) {
      Reals out(machine_, rows, step.forward.width("out"));
      tensors.push_back({"out", out});
      machine_.run(step.forward, tensors);
      tensors.pop_back();
      return out;
    };
    const std::int64_t atoms = elements.rows();
    std::vector<warpkiln::NamedTensor> of_radial{{"x", radial}, {"weight", radial_weight_}};
    const Reals filters = forward(radial_, senders.rows(), of_radial);
    std::vector<warpkiln::NamedTensor> of_convolution{{"a", features},          {"b", harmonics},
                                                      {"weight", filters},      {"senders", senders},
                                                      {"receivers", receivers}, {"senders_order", senders_order}};
    const Reals messages = forward(convolution_, atoms, of_convolution);
    std::vector<warpkiln::NamedTensor> of_linear{{"a", messages}, {"weight", linear_weight_}};
    const Reals mixed = forward(linear_, atoms, of_linear);
    std::vector<warpkiln::NamedTensor> of_contraction{
        {"x", mixed}, {"weight", contraction_weight_}, {"elements", elements}};
    const Reals invariants = forward(contraction_, atoms, of_contraction);
    std::vector<warpkiln::NamedTensor> of_readout{{"x", invariants}, {"weight", readout_weight_}, {"counts", counts}};
    const std::vector<double> energies = forward(readout_, atoms, of_readout).read();

    // A backward takes the forward's inputs and grad_out, and computes only the gradients that it is handed.
    const auto backward = [&](const Step& step, std::vector<warpkiln::NamedTensor> tensors, Tensors gradients) {
      tensors.insert(tensors.end(), gradients.begin(), gradients.end());
      machine_.run(step.backward, tensors);
    };
    const Reals ones(machine_, std::vector<double>(energies.size(), 1), 1);
    const Reals by_invariants = invariants.zeros_like();
    const Reals by_mixed = mixed.zeros_like();
    const Reals by_messages = messages.zeros_like();
    const Reals by_harmonics = harmonics.zeros_like();
    const Reals by_filters = filters.zeros_like();
    const Reals by_radial = radial.zeros_like();
    backward(readout_, of_readout, {{"grad_out", ones}, {"grad_x", by_invariants}});
    backward(contraction_, of_contraction, {{"grad_out", by_invariants}, {"grad_x", by_mixed}});
    backward(linear_, of_linear, {{"grad_out", by_mixed}, {"grad_a", by_messages}});
    backward(convolution_, of_convolution,
             {{"grad_out", by_messages}, {"grad_b", by_harmonics}, {"grad_weight", by_filters}});
    backward(radial_, of_radial, {{"grad_out", by_filters}, {"grad_x", by_radial}});

    Prediction prediction{std::reduce(energies.begin(), energies.end()), std::vector<Vector>(energies.size())};
    edges.add_forces(edges.harmonics, by_harmonics.read(), prediction.forces);
    edges.add_forces(edges.radial, by_radial.read(), prediction.forces);
    return prediction;
  }

 private:
  std::vector<double> draw(std::int64_t count) {
    std::vector<double> values(static_cast<std::size_t>(count));
    for (double& value : values) value = std::uniform_real_distribution<double>(-1, 1)(random_);
    return values;
  }

  Reals weight_of(const Step& step, std::int64_t rows) {
    const std::int64_t width = step.forward.width("weight");
    return {machine_, draw(rows * width), width};
  }

  static Indices counts_of(const Indices& elements) {
    Indices counts(kElements);
    for (const std::int64_t element : elements) ++counts.begin()[element];
    return counts;
  }

  std::vector<double> embedded(const Indices& elements) const {
    std::vector<double> rows;
    for (const std::int64_t element : elements) {
      std::copy_n(embedding_.begin() + element * kChannels, kChannels, std::back_inserter(rows));
    }
    return rows;
  }

  Machine& machine_;
  std::mt19937_64 random_{2};
  Step convolution_;
  Step radial_;
  Step linear_;
  Step contraction_;
  Step readout_;
  std::vector<double> embedding_;
  Reals radial_weight_;
  Reals linear_weight_;
  Reals contraction_weight_;
  Reals readout_weight_;
};
