#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bindings/python/interpreter.hpp"
#include "plan/op_definition.hpp"

namespace warpkiln::python {

/// An op as a function that returns its outputs, worked out from its description.
struct OpSignature {
  /// An axis of an input, as its TensorSpec counts them.
  struct Source {
    std::size_t input = 0;
    std::size_t axis = 0;
  };
  /// A size that the first given of `sources` has, and that is `fallback` if none is given.
  struct Factor {
    std::vector<Source> sources{};
    std::int64_t fallback = 1;
  };
  struct Output {
    TensorSpec spec;
    std::optional<std::size_t> gradient_of{};  // That input gives its shape and dtype, and the rest is unused.
    std::vector<std::vector<Factor>> axes{};
    std::vector<std::size_t> dtype_inputs{};  // The first of them that is given has its dtype.
    DType dtype = f32;                        // If none is given.
  };

  /// Attributes may change shapes and dtypes here, but never names or order.
  OpSignature(std::shared_ptr<const OpDefinition> definition, const Params& given_attributes);

  /// The same as plain data, for `warpkiln.torch`.
  nb::dict describe() const;

  std::shared_ptr<const OpDefinition> op;
  std::vector<TensorSpec> inputs;  // Those that are always given come first.
  std::size_t required_inputs = 0;
  std::vector<Output> outputs;
  std::size_t required_outputs = 0;
  std::vector<const ParamSpec*> attributes;  // The statics that no input determines.

 private:
  Factor trace_size(const std::string& size, const Params& statics) const;
  Output trace_output(const TensorSpec& spec, const Params& statics) const;
};

/// The dtype parameter of an op's activations, which autocast and the TF32 setting act on.
inline constexpr std::string_view kActivationDtype = "dtype";

/// The part of a tensor's shape or strides that makes up `axis` of its spec. Only the row axis can be other than one.
std::span<const std::int64_t> axes_of(const TensorSpec& spec, std::span<const std::int64_t> given, std::size_t axis);

}  // namespace warpkiln::python
