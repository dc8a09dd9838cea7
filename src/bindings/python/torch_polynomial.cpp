#include "bindings/python/torch_polynomial.hpp"

#include <algorithm>
#include <array>

namespace warpkiln::python {
namespace {

/// Whether `sequence` is a list or a tuple of `count` items. If so, they are appended.
bool append_items(std::vector<nb::handle>& items, nb::handle sequence, std::size_t count) {
  if (!PyList_CheckExact(sequence.ptr()) && !PyTuple_CheckExact(sequence.ptr())) return false;
  if (nb::len(sequence) != count) return false;
  const auto item_at = PyList_CheckExact(sequence.ptr()) ? PyList_GetItem : PyTuple_GetItem;
  for (Py_ssize_t index = 0; std::cmp_less(index, count); ++index) items.emplace_back(item_at(sequence.ptr(), index));
  return true;
}

}  // namespace

TorchPolynomial::TorchPolynomial(std::shared_ptr<OpBinder> binder, nb::handle hooks, const nb::dict& tensors,
                                 std::size_t inputs, std::size_t indices, std::vector<std::vector<Axis>> axes,
                                 bool has_atomics)
    : binder_(std::move(binder)),
      torch_(hooks),
      inputs_(inputs),
      given_(inputs + indices),
      axes_(std::move(axes)),
      has_atomics_(has_atomics) {
  TensorReader reader(binder_->op().name(), nb::none());
  for (const auto [name, object] : tensors) {
    const Tensor tensor = reader.read(text_view(name), object, false);
    forms_.push_back({std::string(text_view(name)), tensor.dtype(), tensor.shape().size()});
  }
  for (const std::vector<Axis>& each : axes_) {
    for (const auto& [source, place] : each) {
      if (source == kGiven) size_count_ = std::max(size_count_, static_cast<std::size_t>(place) + 1);
    }
  }
}

nb::handle TorchPolynomial::read(std::span<const nb::handle> objects, TensorReader& reader,
                                 std::vector<NamedTensor>& tensors) const {
  const auto is_plain = [&](nb::handle object) { return torch_.is_plain(object); };
  if (!std::ranges::all_of(objects, is_plain) || torch_.is_intercepted()) return Py_None;
  reader.offer_stream(objects[0]);
  if (!reader.has_stream()) return Py_None;
  const auto requires_grad = [&](nb::handle object) { return torch_.requires_grad(object); };
  if (is_true(torch_.is_grad_enabled()) && std::ranges::any_of(objects.first(inputs_), requires_grad)) {
    return Py_NotImplemented;
  }
  if (has_atomics_ && is_true(torch_.is_deterministic())) return Py_None;
  for (const nb::handle object : objects) {
    const Form& form = forms_[tensors.size()];
    const Tensor& tensor = tensors.emplace_back(NamedTensor{form.name, reader.read(form.name, object, false)}).tensor;
    if (tensor.dtype() != form.dtype || tensor.shape().size() != form.rank) return Py_None;
    if (tensor.strides().back() != 1 && tensor.shape().back() > 1) return Py_None;
  }
  return rows_agree(tensors) ? Py_True : Py_None;
}

bool TorchPolynomial::rows_agree(const std::vector<NamedTensor>& tensors) const {
  for (std::size_t at = 0; at < given_; ++at) {
    for (std::size_t axis = 0; axis < axes_[at].size(); ++axis) {
      const auto [source, place] = axes_[at][axis];
      if (source == kFixed) continue;
      const Tensor& other = tensors[static_cast<std::size_t>(source)].tensor;
      if (tensors[at].tensor.shape()[axis] != other.shape()[static_cast<std::size_t>(place)]) return false;
    }
  }
  return true;
}

nb::object TorchPolynomial::run(nb::handle inputs, nb::handle indices, nb::handle sizes) const {
  std::vector<nb::handle> objects;
  objects.reserve(given_ + size_count_);
  if (!append_items(objects, inputs, inputs_) || !append_items(objects, indices, given_ - inputs_) ||
      !append_items(objects, sizes, size_count_)) {
    return nb::none();
  }
  TensorReader reader(binder_->op().name(), nb::none());
  std::vector<NamedTensor> tensors;
  tensors.reserve(forms_.size());
  if (const nb::handle verdict = read({objects.data(), given_}, reader, tensors); !verdict.is(Py_True)) {
    return nb::borrow(verdict);
  }

  nb::list outputs;
  for (const std::vector<Axis>& axes : std::span(axes_).subspan(given_)) {
    std::array<std::int64_t, Tensor::kMaxRank> shape{};
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      const auto place = static_cast<std::size_t>(axes[axis].second);
      if (const std::int64_t source = axes[axis].first; source == kFixed) {
        shape[axis] = axes[axis].second;
      } else if (source != kGiven) {
        shape[axis] = tensors[static_cast<std::size_t>(source)].tensor.shape()[place];
      } else if (!nb::try_cast(objects[given_ + place], shape[axis]) || shape[axis] < 0) {
        return nb::none();
      }
    }
    const Form& form = forms_[tensors.size()];
    const nb::object output = torch_.empty(reader, objects[0], {shape.data(), axes.size()}, form.dtype);
    tensors.push_back({form.name, reader.read(form.name, output, true)});
    outputs.append(output);
  }
  torch_.launch(*binder_, tensors, reader, objects[0]);
  return outputs;
}

}  // namespace warpkiln::python
