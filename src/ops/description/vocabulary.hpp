#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "plan/op_definition.hpp"

/// The parameters, tensors and checks that descriptions are written with.
namespace warpkiln::detail {

/// `own`, after the dtypes, `precision` and `backend`, less those of them that are `unused`.
std::vector<ParamSpec> with_common_statics(std::vector<ParamSpec> own, const Strings& unused = {});
ParamSpec count_param(std::string name, std::string doc, std::int64_t fallback, std::int64_t most);
/// The first is the default.
ParamSpec choice_param(std::string name, std::string doc, const Strings& choices);
/// Any float type.
ParamSpec dtype_param(std::string name, std::string doc, DType fallback);
/// `mask_dtype` for an op that has no `dtype` for it to follow.
ParamSpec own_mask_dtype_param();
ParamSpec heads_param(std::int64_t fallback);
ParamSpec head_size_param(std::int64_t fallback);
ParamSpec bias_dtype_param();
ParamSpec eps_param();
ParamSpec inf_param();
ParamSpec scale_param();
ParamSpec deterministic_param();
ParamSpec residual_param();
/// The flag of an optional tensor that a problem on the command line has unless it says otherwise.
ParamSpec usually_given(const std::string& tensor, Params unless = {});

/// Its buckets are the usual token counts.
SizeSpec token_size(std::string name, std::string doc, std::int64_t example);
/// L, with the finer buckets that the choice of a contraction's tiles needs.
SizeSpec contracted_token_size(std::string doc);
/// It has one bucket.
SizeSpec plain_size(std::string name, std::string doc, std::int64_t example = 1, std::string same_as = {});
inline constexpr std::int64_t kMostTokens = 32768;

TensorSpec activation(std::string name, std::string doc, Strings shape);
TensorSpec output(std::string name, std::string doc, Strings shape);
/// An optional f32 output that has no gradient.
TensorSpec statistic(std::string name, std::string doc, Strings shape);
/// What an attention leaves for its backward, two numbers for each query.
TensorSpec softmax_statistics(Strings shape);
/// The input `bias`, of `bias_dtype`.
TensorSpec logit_bias(std::string doc, Strings shape);
TensorSpec weights(std::string name, std::string doc, Strings shape);
// These three are optional.
TensorSpec bias(std::string name, std::string doc, Strings shape);
TensorSpec gain(std::string name, std::string doc, Strings shape);
TensorSpec token_mask(std::string doc, Strings shape);
TensorSpec optional(TensorSpec spec);
TensorSpec in_dtype(TensorSpec spec, DType dtype);
/// An activation that may stay in f32 beside 16-bit products. `norm`, if any, is all that reads it on the way to them.
TensorSpec stream(TensorSpec spec, std::string norm = "layer");
/// An output that the backward can take.
TensorSpec saved(TensorSpec spec);
/// An optional output that serves only the backward.
TensorSpec for_backward(std::string name, const std::string& doc, Strings shape);
TensorSpec with_channel_axis(TensorSpec spec, int axis);
TensorSpec with_row_axis(TensorSpec spec, int axis);

/// A static or a size, for counting operations.
double amount(const Params& params, std::string_view name);

/// Throws unless each of `tensors` is given; `remedy` follows "give it, or".
void require_given(const Params& statics, std::initializer_list<const char*> tensors, std::string_view remedy);
/// Throws if any of `tensors` is given; `reason` follows "but".
void forbid_given(const Params& statics, std::initializer_list<const char*> tensors, std::string_view reason);
void check_all_heads_fit(const Params& statics);
/// That S, the first axis of the tensor `own`, is a multiple of B, that of the tensor `shared`.
Requirement whole_samples(const OpScope& scope, std::string_view own, std::string_view shared);

}  // namespace warpkiln::detail
