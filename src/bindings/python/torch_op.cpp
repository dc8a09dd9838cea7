#include "bindings/python/torch_op.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace warpkiln::python {
namespace {

using Extents = std::span<const std::int64_t>;

nb::object interned(const std::string& text) { return nb::steal(PyUnicode_InternFromString(text.c_str())); }

bool same_value(nb::handle left, nb::handle right) {
  return left.is(right) || (left.is_valid() && right.is_valid() && left.type().is(right.type()) && left.equal(right));
}

/// Whether the axes that make up the tensor's rows can be walked with one stride.
bool has_even_rows(const TensorSpec& spec, const Tensor& tensor) {
  if (spec.row_axis < 0) return true;
  const Extents sizes = axes_of(spec, tensor.shape(), static_cast<std::size_t>(spec.row_axis));
  const Extents strides = axes_of(spec, tensor.strides(), static_cast<std::size_t>(spec.row_axis));
  std::optional<std::int64_t> expected;
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    if (sizes[axis] == 1) continue;
    if (expected && strides[axis] != *expected) return false;
    expected = strides[axis] * sizes[axis];
  }
  return true;
}

}  // namespace

struct TorchOp::Call {
  Call(const OpSignature& signature, const Arguments& given)
      : arguments(given), reader(signature.op->name(), nb::none()) {
    tensors.reserve(signature.inputs.size() + signature.outputs.size());
  }

  Arguments arguments;
  TensorReader reader;
  std::vector<NamedTensor> tensors;
  std::array<Tensor*, kMostArguments> inputs{};  // Into `tensors`; null where not given.
  std::vector<nb::object> temporaries;
  std::optional<DType> activations;
};

TorchOp::TorchOp(std::shared_ptr<Engine> engine, std::string_view name, nb::handle hooks)
    : engine_(std::move(engine)), signature_(engine_->registry().op(name), {}), torch_(hooks) {
  for (const TensorSpec& spec : signature_.inputs) names_.push_back(interned(spec.name));
  for (const ParamSpec* spec : signature_.attributes) {
    if (spec->name == "precision") precision_ = names_.size();
    names_.push_back(interned(spec->name));
  }
  for (const OpSignature::Output& output : signature_.outputs) {
    if (!output.spec.flag.empty()) names_.push_back(interned(output.spec.name));
  }
  if (signature_.required_outputs == 1) {
    out_ = names_.size();
    names_.push_back(interned("out"));
  }
  if (names_.size() > kMostArguments) reject("{} has over {} arguments", name, kMostArguments);
}

TorchOp::Arguments TorchOp::parse(const nb::tuple& args, const nb::dict& kwargs, std::size_t most_positional) const {
  const std::string& op = signature_.op->name();
  if (args.size() > most_positional) {
    reject("{} takes {} tensors by position, but was given {}; name the others", op, most_positional, args.size());
  }
  Arguments arguments;
  for (std::size_t index = 0; index < args.size(); ++index)
    arguments[index] = PyTuple_GetItem(args.ptr(), static_cast<Py_ssize_t>(index));
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(kwargs.ptr(), &position, &key, &value) != 0;) {
    auto name = std::find_if(names_.begin(), names_.end(), [&](nb::handle known) { return known.is(key); });
    if (name == names_.end()) {
      name = std::find_if(names_.begin(), names_.end(), [&](nb::handle known) { return known.equal(nb::handle(key)); });
    }
    if (name == names_.end()) {
      Strings known;
      for (const nb::handle each : names_) known.emplace_back(text_view(each));
      reject("{}: {}", op, unknown_name("argument", text_view(key), known));
    }
    nb::handle& argument = arguments[static_cast<std::size_t>(name - names_.begin())];
    if (argument.is_valid()) reject("{}: {} is given twice; keep one", op, text_view(key));
    argument = value;
  }
  for (std::size_t index = 0; index < names_.size(); ++index) {
    if (arguments[index].is_none()) arguments[index] = nb::handle();
    if (index >= signature_.required_inputs || arguments[index].is_valid()) continue;
    const TensorSpec& spec = signature_.inputs[index];
    reject("{}: the tensor {} [{}] is missing", op, spec.name, join(spec.shape, ", "));
  }
  return arguments;
}

TorchOp::Needs TorchOp::needs_of(const Arguments& arguments) const {
  if (torch_.is_intercepted()) return Needs::dispatcher;
  const bool records_gradients = is_true(torch_.is_grad_enabled());
  Needs needs = Needs::nothing;
  for (std::size_t index = 0; index < names_.size(); ++index) {
    const nb::handle object = arguments[index];
    if (!object.is_valid() || (index >= signature_.inputs.size() && index != out_)) continue;
    if (!torch_.is_plain(object)) {
      if (nb::isinstance(object, torch_.tensor_type)) return Needs::dispatcher;
      reject("{}: {} is a {}, but must be a PyTorch tensor; Runtime.op takes other kinds", signature_.op->name(),
             text_view(names_[index]), class_of(object));
    }
    if (records_gradients && torch_.requires_grad(object)) needs = Needs::autograd;
  }
  return needs == Needs::autograd && out_ && arguments[*out_].is_valid() ? Needs::dispatcher : needs;
}

bool TorchOp::read_inputs(Call& call, bool directly) const {
  // Only ops that multiply matrices are cast.
  const bool casts = directly && precision_ && is_true(torch_.is_autocast_enabled());
  const nb::object autocast = casts ? torch_.autocast_dtype() : nb::object(nb::none());
  call.reader.offer_stream(call.arguments[0]);
  // Meta tensors have no stream, and go to the shape function.
  if (directly && !call.reader.has_stream()) return false;
  for (std::size_t index = 0; index < signature_.inputs.size(); ++index) {
    const nb::handle object = call.arguments[index];
    if (!object.is_valid()) continue;
    const TensorSpec& spec = signature_.inputs[index];
    Tensor& tensor =
        call.tensors.emplace_back(NamedTensor{spec.name, call.reader.read(spec.name, object, false)}).tensor;
    call.inputs[index] = &tensor;
    // PyTorch negates the imaginary part of a conjugate lazily, and such a view is never dense.
    const bool is_strided = !tensor.strides().empty() && tensor.strides().back() != 1;
    if (directly && is_strided && is_true(object.attr("is_neg")())) return false;
    if (spec.dtype == kActivationDtype) {
      if (!autocast.is_none() && !autocast.is(torch_.dtypes[static_cast<std::size_t>(tensor.dtype())])) return false;
      call.activations = tensor.dtype();
    }
  }
  return true;
}

void TorchOp::fit_inputs(Call& call, const OpSignature& signature) {
  for (std::size_t index = 0; index < signature.inputs.size(); ++index) {
    Tensor* tensor = call.inputs[index];
    if (tensor == nullptr) continue;
    const TensorSpec& spec = signature.inputs[index];
    within(signature.op->name(), [&] { check_rank(spec, tensor->shape().size()); });
    if (has_even_rows(spec, *tensor)) continue;
    const nb::object& copy = call.temporaries.emplace_back(call.arguments[index].attr("contiguous")());
    *tensor = call.reader.read(spec.name, copy, false);
  }
}

const TorchOp::Variant& TorchOp::variant_for(Call& call) {
  if (precision_ && call.activations == f32) {
    nb::handle& precision = call.arguments[*precision_];
    if (!precision.is_valid() || (nb::isinstance<nb::str>(precision) && text_view(precision) == "default")) {
      precision = call.temporaries.emplace_back(torch_.fp32_precision());
    }
  }
  const std::span<const nb::handle> given(&call.arguments[signature_.inputs.size()], signature_.attributes.size());
  for (std::size_t index = 0; index < variants_.size(); ++index) {
    const Variant& known = variants_[index];
    if (std::equal(given.begin(), given.end(), known.attributes.begin(), same_value)) return known;
  }
  Params params;
  std::vector<nb::object> attributes;
  for (const nb::handle value : given) {
    if (value.is_valid()) params[signature_.attributes[attributes.size()]->name] = value_from(value);
    attributes.push_back(nb::borrow(value));
  }
  return variants_.emplace_back(Variant{std::move(attributes), OpSignature(signature_.op, params),
                                        std::make_shared<OpBinder>(engine_, signature_.op, params)});
}

nb::object TorchOp::add_output(Call& call, const OpSignature& signature, const OpSignature::Output& output) const {
  const std::string& op = signature.op->name();
  const TensorSpec& spec = output.spec;
  std::array<std::int64_t, 2 * Tensor::kMaxRank> sizes{};
  const auto shape_of = [&](std::size_t input) {
    return call.inputs[input] != nullptr ? call.inputs[input]->shape() : std::optional<Extents>();
  };
  const Extents shape(sizes.data(), within(op, [&] { return signature.write_shape(output, shape_of, sizes.data()); }));
  const auto source =
      OpSignature::dtype_source(output, [&](std::size_t input) { return call.inputs[input] != nullptr; });
  const DType dtype = source ? call.inputs[*source]->dtype() : output.dtype;

  const bool is_given = out_ && spec.flag.empty() && call.arguments[*out_].is_valid();
  nb::object object =
      is_given ? nb::borrow(call.arguments[*out_]) : torch_.empty(call.reader, call.arguments[0], shape, dtype);
  const Tensor tensor = call.reader.read(is_given ? std::string_view("out") : spec.name, object, true);
  if (is_given) {
    if (tensor.dtype() != dtype || !std::ranges::equal(tensor.shape(), shape)) {
      reject("{}: out is {} [{}], but must be {} [{}]", op, name_of(tensor.dtype()), fmt::join(tensor.shape(), ", "),
             name_of(dtype), fmt::join(shape, ", "));
    }
    torch_.mark_written(object);
  }
  call.tensors.push_back({spec.name, tensor});
  return object;
}

nb::object TorchOp::launch(Call& call, bool unwraps) {
  const Variant& variant = variant_for(call);
  fit_inputs(call, variant.signature);
  nb::object result;
  if (out_ && signature_.outputs.size() == 1) {
    result = add_output(call, variant.signature, variant.signature.outputs[0]);
  } else {
    nb::list outputs;
    const nb::handle* request = &call.arguments[signature_.inputs.size() + signature_.attributes.size()];
    for (const OpSignature::Output& output : variant.signature.outputs) {
      const nb::handle wanted = output.spec.flag.empty() ? nb::handle(Py_True) : *request++;
      if (wanted.is_valid() && is_true(wanted)) outputs.append(add_output(call, variant.signature, output));
    }
    result = unwraps && out_ && outputs.size() == 1 ? nb::object(outputs[0]) : std::move(outputs);
  }

  torch_.launch(*variant.binder, call.tensors, call.reader, call.arguments[0]);
  return result;
}

nb::object TorchOp::run(const nb::tuple& args, const nb::dict& kwargs) {
  Call call(signature_, parse(args, kwargs, signature_.inputs.size()));
  read_inputs(call, false);
  return launch(call, false);
}

nb::object TorchOp::run_directly(const nb::tuple& args, const nb::dict& kwargs) {
  Call call(signature_, parse(args, kwargs, signature_.required_inputs));
  const Needs needs = needs_of(call.arguments);
  if (needs == Needs::autograd) return nb::not_implemented();
  if (needs == Needs::dispatcher || !read_inputs(call, true)) return nb::none();
  return launch(call, true);
}

}  // namespace warpkiln::python
