#pragma once

#include <set>

#include "polynomial/irreps.hpp"
#include "recipe/schema.hpp"
#include "warpkiln/network.hpp"

namespace warpkiln::detail::potentials {

/// A row for each atom, in the layout `ir_mul`.
struct Features {
  Symbol symbol;
  polynomial::Irreps irreps;
};

/// The parameters that every step has, with those of the default model.
std::vector<ParamSpec> step_params(double cutoff, const std::string& features, const std::string& harmonics);
polynomial::Irreps scalars(std::int64_t count);

/// Adds a potential's layers to a network. Each layer notes how a gradient passes back through it, and `finish` adds
/// those nodes in reverse, so a model is written forwards only.
class StepBuilder {
 public:
  struct LinearInput {
    Features x;
    std::string weight;  // It has a matrix [inputs, outputs] for each irrep of x that the result has.
    bool by_species = false;
  };

  /// Declares the inputs, and adds the neighbour list.
  explicit StepBuilder(const Params& params);
  StepBuilder(const StepBuilder&) = delete;
  StepBuilder& operator=(const StepBuilder&) = delete;
  ~StepBuilder() = default;

  /// The irreps before the first layer, and after each.
  const std::vector<polynomial::Irreps>& layers() const { return layers_; }

  Features embedding(const std::string& name, std::int64_t width);
  /// The sum of linear layers of each input.
  Features linear(const std::string& name, const polynomial::Irreps& out, const std::vector<LinearInput>& inputs);
  Features convolution(const std::string& name, const Features& x, const polynomial::Irreps& harmonics,
                       const polynomial::Irreps& kept, bool reversed = false);
  Features contraction(const std::string& name, const Features& x, const polynomial::Irreps& out, std::int64_t degree);
  /// Each column has a gain: above zero it scales SiLU, below zero its size scales tanh, and zero passes x through.
  Features activation(const std::string& name, const Features& x);
  /// `value` and `slope` are formulas of `x` and of any `constants`.
  Features map(const std::string& name, const Features& x, const std::string& value, const std::string& slope,
               Symbols constants = {});
  /// `polynomial` has one output. Its inputs and its index are those of `tensors`.
  Features evaluate(const std::string& name, const polynomial::Polynomial& polynomial, const Symbols& tensors,
                    const polynomial::Irreps& out);

  /// Scales and shifts each atom's energy by its species, and adds the backward pass and the outputs.
  Network finish(const Features& energies);

 private:
  using Backward = std::function<void(const Symbol& gradient)>;

  Symbol weight(const std::string& name, const std::vector<std::int64_t>& shape);
  Symbol add_polynomial(const std::string& name, const polynomial::Polynomial& polynomial, const Symbols& tensors);
  Symbol sum(const std::vector<Symbol>& terms);
  /// Notes that `result` changes with the positions.
  void record(const Symbol& result, Backward backward);
  bool moves(const Symbol& symbol) const { return gradients_.contains(symbol); }

  Params params_;
  DType dtype_;
  std::int64_t species_;
  std::vector<polynomial::Irreps> layers_;
  Network net_;
  std::vector<std::pair<Symbol, Backward>> tape_;
  std::map<Symbol, std::vector<Symbol>> gradients_;  // The terms so far.
  std::vector<Symbol> forces_;
  std::vector<Symbol> virials_;
};

}  // namespace warpkiln::detail::potentials
