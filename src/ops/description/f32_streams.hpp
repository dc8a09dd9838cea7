#pragma once

#include <optional>
#include <vector>

#include "ops/layers/planner.hpp"

/// With `precision=bf16` or `f16`, an op's residual streams are f32, and its other activations have that dtype. Unless
/// its kernels take such streams, it runs its 16-bit plan without the residual, on streams that were rounded with no
/// loss to their norms, and adds in f32.
namespace warpkiln::detail {

/// Nothing unless `precision` names a 16-bit dtype.
std::optional<DType> narrow_precision(const Params& statics);
bool has_streams(const std::vector<TensorSpec>& tensors);
/// Adds the 16-bit choices to `precision`.
void offer_narrow_precisions(std::vector<ParamSpec>& params);
/// A forward's tensors with the dtypes that `precision` gives them. An output that is added to a stream becomes one.
std::vector<TensorSpec> with_stream_dtypes(std::vector<TensorSpec> tensors, const Params& statics);
/// The statics of the 16-bit plan, given a narrow precision. Throws if the streams are neither f32 nor of its dtype.
Params narrowed_statics(const Schema& schema, Params statics, const std::vector<TensorSpec>& tensors);
/// A few of the 16-bit `cases`, turned into ones with f32 streams.
std::vector<OpCase> stream_cases(const std::vector<OpCase>& cases);
/// Builds the plan for the f32 streams among `tensors`, a forward's or a backward's, with any conversions it needs.
void plan_with_streams(PlanBuilder& builder, const std::vector<TensorSpec>& tensors, const Planner& planner);

}  // namespace warpkiln::detail
