#include "bindings/python/torch_hooks.hpp"

#include <algorithm>

namespace warpkiln::python {
namespace {

nb::object tuple_of(std::span<const std::int64_t> values) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(values)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (std::size_t index = 0; index < values.size(); ++index) {
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(index), nb::int_(values[index]).release().ptr());
  }
  return tuple;
}

}  // namespace

bool is_true(nb::handle object) {
  const int truth = PyObject_IsTrue(object.ptr());
  if (truth < 0) throw nb::python_error();
  return truth != 0;
}

TorchHooks::TorchHooks(nb::handle module)
    : tensor_type(module.attr("tensor_type")),
      parameter_type(module.attr("parameter_type")),
      is_grad_enabled(module.attr("is_grad_enabled")),
      is_autocast_enabled(module.attr("is_autocast_enabled")),
      autocast_dtype(module.attr("autocast_dtype")),
      fp32_precision(module.attr("fp32_precision")),
      empty_strided(module.attr("empty_strided")),
      current_device(module.attr("current_device")),
      empty_beside(module.attr("empty_beside")),
      mark_written(module.attr("mark_written")),
      is_deterministic(module.attr("is_deterministic")),
      requires_grad_name(nb::steal(PyUnicode_InternFromString("requires_grad"))) {
  for (const nb::handle check : module.attr("interceptors")) interceptors.push_back(nb::borrow(check));
  for (const std::string& name : dtype_names()) dtypes.emplace_back(module.attr("dtypes")[name.c_str()]);
}

bool TorchHooks::is_intercepted() const {
  return std::ranges::any_of(interceptors, [](const nb::object& check) { return is_true(check()); });
}

bool TorchHooks::is_plain(nb::handle object) const {
  return object.type().is(tensor_type) || object.type().is(parameter_type);
}

bool TorchHooks::requires_grad(nb::handle tensor) const { return is_true(nb::getattr(tensor, requires_grad_name)); }

nb::object TorchHooks::empty(const TensorReader& reader, nb::handle beside, std::span<const std::int64_t> shape,
                             DType dtype) const {
  const nb::object& type = dtypes[static_cast<std::size_t>(dtype)];
  if (!empty_strided.is_none() &&
      (Driver::get().devices.size() == 1 || nb::cast<int>(current_device()) == reader.device())) {
    const Tensor contiguous(nullptr, dtype, List<std::int64_t>(shape.data(), shape.size()));
    return empty_strided(tuple_of(shape), tuple_of(contiguous.strides()), type);
  }
  return empty_beside(beside, tuple_of(shape), type);
}

void TorchHooks::launch(OpBinder& binder, List<NamedTensor> tensors, TensorReader& reader, nb::handle beside) const {
  std::shared_ptr<const BoundOp> bound;
  {
    const WithoutGil released;
    const DeviceScope device(reader);
    bound = binder.bind(tensors, reader.stream());
    if (bound->workspace_bytes() == 0) bound->run(reader.stream(), {});
  }
  if (const std::size_t bytes = bound->workspace_bytes(); bytes > 0) {
    // PyTorch hands a freed block only to later work on the same stream.
    const auto padded = static_cast<std::int64_t>(bytes + kWorkspacePadding);
    const nb::object workspace = empty(reader, beside, {&padded, 1}, u8);
    const Memory memory = workspace_within(reader.read("workspace", workspace, true), bytes);
    const WithoutGil released;
    const DeviceScope device(reader);
    bound->run(reader.stream(), memory);
  }
}

}  // namespace warpkiln::python
