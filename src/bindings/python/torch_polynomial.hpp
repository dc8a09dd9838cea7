#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "bindings/python/torch_hooks.hpp"

namespace warpkiln::python {

/// Repeats a polynomial's call on GPU tensors in a fraction of Python's time. `warpkiln.torch` makes the first call of
/// each form, and all that are unusual or wrong.
class TorchPolynomial {
 public:
  /// An axis of an output: a tensor and its axis, or `kGiven` and a place in the sizes, or `kFixed` and the size.
  using Axis = std::pair<std::int64_t, std::int64_t>;
  static constexpr std::int64_t kGiven = -2;
  static constexpr std::int64_t kFixed = -1;

  /// `tensors` are the inputs, indices and outputs of that first call, by name. `axes` has a list for each: an output's
  /// axes are made to match it, and the leading axes of the others must, unless they are `kFixed`.
  TorchPolynomial(std::shared_ptr<OpBinder> binder, nb::handle hooks, const nb::dict& tensors, std::size_t inputs,
                  std::size_t indices, std::vector<std::vector<Axis>> axes, bool has_atomics);

  /// The outputs; NotImplemented if autograd must record the call; None if it is not of this form.
  nb::object run(nb::handle inputs, nb::handle indices, nb::handle sizes) const;

 private:
  struct Form {
    std::string name;
    DType dtype;
    std::size_t rank;
  };

  /// As `run`, but true if the call is of this form and needs nothing else.
  nb::handle read(std::span<const nb::handle> objects, TensorReader& reader, std::vector<NamedTensor>& tensors) const;
  bool rows_agree(const std::vector<NamedTensor>& tensors) const;

  std::shared_ptr<OpBinder> binder_;
  TorchHooks torch_;
  std::vector<Form> forms_;
  std::size_t inputs_;
  std::size_t given_;  // The inputs and the indices.
  std::vector<std::vector<Axis>> axes_;
  std::size_t size_count_ = 0;
  bool has_atomics_;
};

}  // namespace warpkiln::python
