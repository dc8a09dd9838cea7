#include "ops/description/vocabulary.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ops/layers/params.hpp"

namespace warpkiln::detail {
namespace {

using Fill = TensorSpec::Fill;
using Kind = ParamSpec::Kind;

TensorSpec input(std::string name, std::string doc, Strings shape, std::string dtype, Fill fill) {
  TensorSpec spec{std::move(name), std::move(doc), Role::in, std::move(shape), std::move(dtype), "", fill};
  spec.channel_axis = static_cast<int>(spec.shape.size()) - 1;
  return spec;
}

}  // namespace

std::vector<ParamSpec> with_common_statics(std::vector<ParamSpec> own, const Strings& unused) {
  std::vector<ParamSpec> all = matrix_params();
  all.push_back(mask_dtype_param());
  std::erase_if(all, [&](const ParamSpec& spec) { return std::ranges::count(unused, spec.name) > 0; });
  std::move(own.begin(), own.end(), std::back_inserter(all));
  return all;
}

ParamSpec count_param(std::string name, std::string doc, std::int64_t fallback, std::int64_t most) {
  return {.name = std::move(name), .doc = std::move(doc), .fallback = fallback, .min = 1, .max = most};
}

ParamSpec choice_param(std::string name, std::string doc, const Strings& choices) {
  return {.name = std::move(name),
          .kind = Kind::choice,
          .doc = std::move(doc),
          .fallback = choices.front(),
          .choices = choices};
}

ParamSpec dtype_param(std::string name, std::string doc, DType fallback) {
  return {.name = std::move(name),
          .kind = Kind::dtype,
          .doc = std::move(doc),
          .fallback = fallback,
          .choices = {"f16", "bf16", "f32"}};
}

ParamSpec own_mask_dtype_param() {
  ParamSpec spec = mask_dtype_param();
  spec.same_as.clear();
  spec.fallback = boolean;
  return spec;
}

ParamSpec heads_param(std::int64_t fallback) { return count_param("H", "Heads", fallback, 128); }

ParamSpec head_size_param(std::int64_t fallback) {
  ParamSpec spec = channel_count("D", "Channels of one head", fallback);
  spec.max = 128;
  return spec;
}

ParamSpec bias_dtype_param() {
  return {.name = "bias_dtype",
          .kind = Kind::dtype,
          .doc = "Of the bias: as dtype, or f32",
          .same_as = "dtype",
          .choices = {"f16", "bf16", "f32"}};
}

ParamSpec eps_param() {
  return {.name = "eps", .kind = Kind::real, .doc = "Added to the variance in each norm", .fallback = 1e-5, .min = 0};
}

ParamSpec inf_param() {
  return {.name = "inf", .kind = Kind::real, .doc = "Subtracted from masked logits", .fallback = 1e6, .min = 0};
}

ParamSpec deterministic_param() {
  return flag("deterministic", "The backward sums the bias's gradient without atomics, so its bits repeat");
}

ParamSpec scale_param() {
  return {.name = "scale", .kind = Kind::real, .doc = "Multiplies q k; auto is 1 / sqrt(D)", .fallback = "auto"};
}

ParamSpec residual_param() { return flag("residual", "Add the input to the result"); }

ParamSpec usually_given(const std::string& tensor, Params unless) {
  ParamSpec spec = flag("has_" + tensor, tensor + " is given");
  spec.fallback = true;
  spec.off_when = std::move(unless);
  return spec;
}

SizeSpec token_size(std::string name, std::string doc, std::int64_t example) {
  return {std::move(name),
          std::move(doc),
          {64, 128, 192, 256, 320, 384, 448, 512, 640, 768, 1024, 1536, 2048},
          example,
          kMostTokens};
}

SizeSpec contracted_token_size(std::string doc) {
  SizeSpec tokens = token_size("L", std::move(doc), 384);
  tokens.bounds.insert(tokens.bounds.end(), {576, 896, 1152, 1280});
  std::ranges::sort(tokens.bounds);
  return tokens;
}

SizeSpec plain_size(std::string name, std::string doc, std::int64_t example, std::string same_as) {
  // TMA coordinates are 32-bit, and the last tile reaches past the end.
  return {std::move(name), std::move(doc), {}, example, (std::int64_t{1} << 31) - (1 << 20), std::move(same_as)};
}

TensorSpec activation(std::string name, std::string doc, Strings shape) {
  return input(std::move(name), std::move(doc), std::move(shape), "dtype", Fill::normal);
}

TensorSpec output(std::string name, std::string doc, Strings shape) {
  TensorSpec spec = activation(std::move(name), std::move(doc), std::move(shape));
  spec.role = Role::out;
  return spec;
}

TensorSpec statistic(std::string name, std::string doc, Strings shape) {
  TensorSpec spec = optional(output(std::move(name), std::move(doc), std::move(shape)));
  spec.dtype = "f32";
  spec.channel_axis = static_cast<int>(spec.shape.size());
  spec.differentiable = false;
  return spec;
}

TensorSpec softmax_statistics(Strings shape) {
  TensorSpec spec = statistic("statistics", "For the backward: the largest logit and the log of the sum, in base 2",
                              std::move(shape));
  --spec.channel_axis;
  return saved(std::move(spec));
}

TensorSpec logit_bias(std::string doc, Strings shape) {
  return input("bias", std::move(doc), std::move(shape), "bias_dtype", Fill::normal);
}

TensorSpec weights(std::string name, std::string doc, Strings shape) {
  return input(std::move(name), std::move(doc), std::move(shape), "weight_dtype", Fill::weight);
}

TensorSpec bias(std::string name, std::string doc, Strings shape) {
  return optional(input(std::move(name), std::move(doc), std::move(shape), "weight_dtype", Fill::bias));
}

TensorSpec gain(std::string name, std::string doc, Strings shape) {
  return optional(input(std::move(name), std::move(doc), std::move(shape), "weight_dtype", Fill::gain));
}

TensorSpec token_mask(std::string doc, Strings shape) {
  TensorSpec spec = optional(input("mask", std::move(doc), std::move(shape), "mask_dtype", Fill::token_mask));
  spec.differentiable = false;
  return spec;
}

TensorSpec optional(TensorSpec spec) {
  spec.flag = "has_" + spec.name;
  return spec;
}

TensorSpec in_dtype(TensorSpec spec, DType dtype) {
  spec.dtype = name_of(dtype);
  return spec;
}

TensorSpec stream(TensorSpec spec, std::string norm) {
  spec.stream_norm = std::move(norm);
  return spec;
}

TensorSpec saved(TensorSpec spec) {
  spec.saved = true;
  return spec;
}

TensorSpec for_backward(std::string name, const std::string& doc, Strings shape) {
  TensorSpec spec = saved(optional(output(std::move(name), "For the backward: " + doc, std::move(shape))));
  spec.differentiable = false;
  return spec;
}

TensorSpec with_channel_axis(TensorSpec spec, int axis) {
  spec.channel_axis = axis;
  return spec;
}

TensorSpec with_row_axis(TensorSpec spec, int axis) {
  spec.row_axis = axis;
  return spec;
}

double amount(const Params& params, std::string_view name) { return static_cast<double>(integer_of(params, name)); }

void require_given(const Params& statics, std::initializer_list<const char*> tensors, std::string_view remedy) {
  for (const std::string tensor : tensors) {
    if (!flag_of(statics, "has_" + tensor)) reject("the tensor {} is missing; give it, or {}", tensor, remedy);
  }
}

void forbid_given(const Params& statics, std::initializer_list<const char*> tensors, std::string_view reason) {
  for (const std::string tensor : tensors) {
    if (flag_of(statics, "has_" + tensor)) reject("{} is given, but {}; leave it out", tensor, reason);
  }
}

void check_all_heads_fit(const Params& statics) {
  const std::int64_t width = integer_of(statics, "H") * integer_of(statics, "D");
  if (width > 1024) reject("H * D is {}, but must be at most 1024; use fewer or smaller heads", width);
}

Requirement whole_samples(const OpScope& scope, std::string_view own, std::string_view shared) {
  const Expr samples = scope.size("S");
  const Expr batch = scope.size("B");
  return {choose(batch == 0, samples == 0, samples % batch == 0),
          fmt::format("the first axis of {} must be a multiple of that of {}; give each batch entry as many samples",
                      own, shared)};
}

}  // namespace warpkiln::detail
