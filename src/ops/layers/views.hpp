#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "ops/layers/planner.hpp"

/// How plans hand an op's tensors to kernels.
namespace warpkiln::detail {

/// Kernels number rows in 32 bits, and the last tile reaches past the end.
inline constexpr std::int64_t kMostRows = (std::int64_t{1} << 31) - (1 << 20);

/// A tensor as a kernel takes it, with no shape. One that is absent is null, and has no strides.
struct Strided {
  Strided() = default;
  Strided(Address start, Exprs steps) : address(std::move(start)), strides(std::move(steps)) {}
  Strided(View view) : Strided(std::move(view.address), std::move(view.strides)) {}
  Strided(const std::optional<View>& view) : Strided(view ? Strided(*view) : Strided()) {}

  /// Zero if there are no strides.
  Expr stride(std::size_t axis) const { return strides.empty() ? 0 : strides.at(axis); }
  /// With only these axes, in this order.
  Strided axes(std::initializer_list<std::size_t> kept) const;

  Address address;
  Exprs strides;
};

/// Of the op's `dtype`.
std::int64_t element_bytes(const OpScope& scope);
/// Sets `PREFIX_AXIS_stride` for each axis; to zero if there are no strides.
void bind_strides(Arguments& arguments, const std::string& prefix, const Strings& axes, const Exprs& strides);

/// The address of `grad_NAME`, which is null unless the call asks for it.
Address wanted(const OpScope& scope, const std::string& name);
/// A new buffer of the op's `dtype` in the workspace.
Address scratch(PlanBuilder& builder, const Expr& elements);
/// The same, as a contiguous tensor.
View scratch_tensor(PlanBuilder& builder, const Exprs& shape);

/// A contiguous copy of `source`, or of ones if that is null, whose last two axes are padded with zeros to `padded`.
View padded_copy(PlanBuilder& builder, const Strided& source, DType to, const Exprs& shape, const Exprs& padded);
/// The same, into memory that exists.
void copy_into(PlanBuilder& builder, const Address& out, const Strided& source, const Exprs& shape,
               const Exprs& padded);
/// The tensor itself if `as_is`, else a contiguous copy whose rows are padded to a multiple of 8. It may be absent.
Strided readable(PlanBuilder& builder, const std::string& name, bool as_is);

/// Tests that hold if they do for each of the named tensors that the call has. Both ask for 16-byte alignment.
Expr all_contiguous(const OpScope& scope, const Strings& names);
Expr all_rows_aligned(const OpScope& scope, const Strings& names);

/// Vectors and outputs are contiguous, and outputs of `dtype` aligned, but for the `exempt`; `rows` is within range.
std::vector<Requirement> usual_requirements(const OpScope& scope, const Expr& rows, const Strings& exempt = {});
/// The same for an op whose outputs have fixed dtypes, all of which must be aligned.
std::vector<Requirement> inference_requirements(const OpScope& scope, const Expr& rows);
/// The same for an attention, whose `o`, or gradients of q, k and v, need only have aligned rows.
std::vector<Requirement> attention_requirements(const OpScope& scope, const Expr& rows);
/// The test of a variant: an attention can read q, k and v, and in a backward `o` and its gradient, where they are.
Expr heads_are_aligned(const OpScope& scope);

}  // namespace warpkiln::detail
