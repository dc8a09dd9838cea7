#pragma once

#include <cstdint>

namespace warpkiln::detail::reference {

struct MatrixView {
  const double* data;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;

  MatrixView transposed() const { return {data, column_stride, row_stride}; }
};

/// out [rows, columns], which is contiguous, += a [rows, depth] b [depth, columns]. On the calling thread.
void add_product(double* out, MatrixView a, MatrixView b, std::int64_t rows, std::int64_t columns, std::int64_t depth);

}  // namespace warpkiln::detail::reference
