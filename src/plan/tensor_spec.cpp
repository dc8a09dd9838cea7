#include "plan/tensor_spec.hpp"

#include "base/fail.hpp"

namespace warpkiln::detail {

AxisProduct::AxisProduct(std::string_view axis) {
  for (std::string& term : split(axis, '*')) {
    if (const auto number = parse_integer(term)) {
      factor *= *number;
    } else {
      names.push_back(std::move(term));
    }
  }
}

DType TensorSpec::type(const Params& statics) const {
  const auto fixed = fixed_dtype();
  return fixed ? *fixed : dtype_of(statics, dtype);
}

SizeValues TensorSpec::extents(const Params& params) const {
  SizeValues sizes;
  for (const std::string& axis : shape) {
    const AxisProduct product(axis);
    std::int64_t& size = sizes.emplace_back(product.factor);
    for (const std::string& term : product.names) {
      if (__builtin_mul_overflow(size, integer_of(params, term), &size))
        reject("{} is past 2^63; make it smaller", axis);
    }
  }
  return sizes;
}

std::vector<std::size_t> TensorSpec::numbering_axes() const {
  if (channel_axis < 0) return {static_cast<std::size_t>(std::max(row_axis, 0))};
  std::vector<std::size_t> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (static_cast<int>(axis) != channel_axis) axes.push_back(axis);
  }
  return axes;
}

}  // namespace warpkiln::detail
