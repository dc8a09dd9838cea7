#include "ops/layers/views.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace warpkiln::detail {
namespace {

Expr is_aligned_and_contiguous(const View& tensor) { return tensor.address.is_aligned(16) && tensor.is_contiguous(); }

Expr for_all(const OpScope& scope, const Strings& names, const std::function<Expr(const View&)>& test) {
  Expr all = true;
  for (const std::string& name : names) {
    if (const std::optional<View> tensor = scope.given(name)) all = all && test(*tensor);
  }
  return all;
}

}  // namespace

Strided Strided::axes(std::initializer_list<std::size_t> kept) const {
  Strided view{address, {}};
  for (const std::size_t axis : kept) view.strides.push_back(stride(axis));
  return view;
}

std::int64_t element_bytes(const OpScope& scope) { return bytes_of(dtype_of(scope.statics(), "dtype")); }

void bind_strides(Arguments& arguments, const std::string& prefix, const Strings& axes, const Exprs& strides) {
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    arguments[fmt::format("{}{}{}_stride", prefix, prefix.empty() ? "" : "_", axes[axis])] =
        strides.empty() ? 0 : strides.at(axis);
  }
}

Address wanted(const OpScope& scope, const std::string& name) { return scope.address("grad_" + name); }

Address scratch(PlanBuilder& builder, const Expr& elements) {
  return builder.buffer(dtype_of(builder.statics(), "dtype"), elements);
}

View scratch_tensor(PlanBuilder& builder, const Exprs& shape) {
  return View::contiguous(scratch(builder, product(shape)), shape);
}

void copy_into(PlanBuilder& builder, const Address& out, const Strided& source, const Exprs& shape,
               const Exprs& padded) {
  constexpr std::size_t kAxes = 5;
  Arguments arguments{{"out", out}, {"source", source.address}, {"padded3", padded[0]}, {"padded4", padded[1]}};
  const std::size_t absent = kAxes - shape.size();
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    arguments[fmt::format("size{}", axis)] = axis < absent ? 1 : shape[axis - absent];
    arguments[fmt::format("stride{}", axis)] = axis < absent ? 0 : source.stride(axis - absent);
  }
  builder.launch("copy_strided", {{"T", out.dtype()}, {"SOURCE", (source.address ? source.address : out).dtype()}},
                 arguments);
}

View padded_copy(PlanBuilder& builder, const Strided& source, DType to, const Exprs& shape, const Exprs& padded) {
  Exprs stored = shape;
  std::copy(padded.begin(), padded.end(), stored.end() - 2);
  const Address copy = builder.buffer(to, product(stored));
  copy_into(builder, copy, source, shape, padded);
  return View::contiguous(copy, stored);
}

Strided readable(PlanBuilder& builder, const std::string& name, bool as_is) {
  const std::optional<View> tensor = builder.given(name);
  if (as_is || !tensor) return tensor;
  const Exprs& shape = tensor->shape;
  return padded_copy(builder, tensor, tensor->dtype(), shape, {shape[shape.size() - 2], round_up(shape.back(), 8)});
}

Expr all_contiguous(const OpScope& scope, const Strings& names) {
  return for_all(scope, names, is_aligned_and_contiguous);
}

Expr all_rows_aligned(const OpScope& scope, const Strings& names) {
  return for_all(scope, names, &View::has_aligned_rows);
}

std::vector<Requirement> usual_requirements(const OpScope& scope, const Expr& rows, const Strings& exempt) {
  std::vector<Requirement> all{
      {rows <= kMostRows,
       fmt::format("it has more than {} rows, counted as {}; split the batch", kMostRows, scope.describe(rows))}};
  for (const TensorSpec& spec : scope.tensors()) {
    if (!spec.present(scope.statics()) || std::ranges::count(exempt, spec.name) > 0) continue;
    const bool is_vector = spec.dtype == "weight_dtype" && spec.fill != TensorSpec::Fill::weight;
    if (spec.role == Role::out && spec.dtype == "dtype") {
      all.push_back({all_contiguous(scope, {spec.name}), spec.name + " must be contiguous, and aligned to 16 bytes"});
    } else if (spec.role == Role::out || is_vector) {
      all.push_back({scope.tensor(spec.name).is_contiguous(), spec.name + " must be contiguous"});
    }
  }
  return all;
}

std::vector<Requirement> inference_requirements(const OpScope& scope, const Expr& rows) {
  std::vector<Requirement> all = usual_requirements(scope, rows);
  for (const TensorSpec& spec : scope.tensors()) {
    if (spec.role == Role::out)
      all.push_back({scope.address(spec.name).is_aligned(16), spec.name + " must be aligned to 16 bytes"});
  }
  return all;
}

std::vector<Requirement> attention_requirements(const OpScope& scope, const Expr& rows) {
  const Strings outputs = scope.given("grad_o") ? Strings{"grad_q", "grad_k", "grad_v"} : Strings{"o"};
  std::vector<Requirement> all = usual_requirements(scope, rows, outputs);
  for (const std::string& name : outputs) {
    all.push_back({all_rows_aligned(scope, {name}),
                   fmt::format("the last axis of {} must be contiguous, and start on 16 bytes", name)});
  }
  return all;
}

Expr heads_are_aligned(const OpScope& scope) {
  return all_rows_aligned(scope, {"q", "k", "v", "grad_o", scope.given("grad_o") ? "o" : ""});
}

}  // namespace warpkiln::detail
