#include "ops/potentials/graph_op.hpp"

namespace warpkiln::detail::potentials {

std::vector<Requirement> GraphOp::requirements(const OpScope& scope) const {
  std::vector<Requirement> all;
  for (const TensorSpec& spec : scope.tensors()) {
    if (const auto view = scope.given(spec.name))
      all.push_back({view->elements() == 0 || view->is_contiguous(), spec.name + " must be contiguous"});
  }
  return all;
}

double GraphOp::bytes(const Params& params) const {
  double total = 0;
  for (const TensorSpec& spec : tensors(params)) {
    double own = spec.present(params) ? static_cast<double>(size_of(spec.type(params))) : 0;
    for (const std::int64_t size : spec.extents(params)) own *= static_cast<double>(size);
    total += own;
  }
  return total;
}

ParamSpec real_dtype_param() {
  return {.name = "dtype",
          .kind = ParamSpec::Kind::dtype,
          .doc = "Of the edges' vectors and the features",
          .fallback = f32,
          .choices = {"f32", "f64"}};
}

ParamSpec flag_param(std::string name, std::string doc) {
  return {.name = std::move(name), .kind = ParamSpec::Kind::flag, .doc = std::move(doc), .fallback = false};
}

ParamSpec length_param(std::string name, std::string doc, double fallback) {
  return {.name = std::move(name), .kind = ParamSpec::Kind::real, .doc = std::move(doc), .fallback = fallback};
}

std::vector<SizeSpec> graph_sizes() {
  return {{"atoms", "Atoms", {}, 3000, 500'000'000},
          {"edges", "The edges that the list has room for", {}, 258'000, std::numeric_limits<std::int32_t>::max()}};
}

TensorSpec graph_tensor(Role role, std::string name, std::string doc, Strings shape, std::string dtype) {
  TensorSpec spec{std::move(name), std::move(doc), role, std::move(shape), std::move(dtype)};
  spec.differentiable = false;
  return spec;
}

}  // namespace warpkiln::detail::potentials
