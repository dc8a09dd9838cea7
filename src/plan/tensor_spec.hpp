#pragma once

#include <string>
#include <vector>

#include "plan/definition.hpp"

namespace warpkiln::detail {

/// One named tensor of an op. Its sizes, its dtype and its presence set the parameters that it names.
struct TensorSpec {
  /// What realistic values look like, for making inputs and judging outputs.
  enum class Fill {
    normal,
    weight,
    mask,
    token_mask,  // Also drops whole rows and columns.
    gain,        // A norm's weight: near 1.
    bias,
    dropout,
    fraction,   // From 0 to 1.
    key_count,  // Out of the size K.
    logits,     // Huge and negative where masked.
    packed,     // Rows as plan/packed_rows.hpp has them.
  };

  std::string name;
  std::string doc;
  Role role = Role::in;
  Strings shape;       // For each axis a static, a dynamic size, a number, or a product of those such as `2*hidden`.
  std::string dtype;   // A static of the kind dtype, or a dtype's own name.
  std::string flag{};  // A static flag that says whether it is given; empty if it always is.
  Fill fill = Fill::normal;
  /// The axis that a caller may give as several axes, or as none if its size is 1.
  int row_axis = -1;
  /// Results are checked in rows that run along this axis; if it is the rank, each element is a row. Without it, a row
  /// is a slice across `row_axis`, or else across the first axis.
  int channel_axis = -1;
  bool broadcasts = false;  // Any axis may have size 1, and then has stride 0.
  bool differentiable = true;
  bool saved = false;  // An output that spares the backward some work.
  /// Set for a residual stream, which may stay in f32 beside 16-bit products: the norm that reads it, or `none`.
  std::string stream_norm{};

  bool present(const Params& statics) const { return flag.empty() || flag_of(statics, flag); }
  /// Nothing if a static decides it.
  std::optional<DType> fixed_dtype() const { return parse_dtype(dtype); }
  DType type(const Params& statics) const;
  /// From statics and sizes by name.
  SizeValues extents(const Params& params) const;
  /// The axes whose indices, in row-major order, number the rows that are checked.
  std::vector<std::size_t> numbering_axes() const;
};

/// An axis of a TensorSpec, taken apart: its size is `factor` times the values of `names`.
struct AxisProduct {
  explicit AxisProduct(std::string_view axis);

  std::int64_t factor = 1;
  Strings names;
};

}  // namespace warpkiln::detail
