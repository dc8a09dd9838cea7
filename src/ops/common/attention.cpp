#include "ops/common/attention.hpp"

#include "base/fail.hpp"
#include "ops/common/params.hpp"

namespace warpkiln::detail {
namespace {

using Bindings = PlanBuilder::Bindings;
using Phase = PlanBuilder::Phase;

constexpr const char* kOwnStatistics = "saved_statistics";

void bind_heads(Bindings& bindings, const std::string& name, const Strided& heads) {
  bindings[name] = bindings[name + "_map"] = heads.address;
  bind_strides(bindings, name, {"batch", "row", "head", "token"}, heads.strides);
}

Params common_statics(const PlanBuilder& builder, const Attention& job) {
  const Params& statics = builder.statics();
  return {{"T", statics.at("dtype")},
          {"PRECISION", product_precision(statics)},
          {"WGMMA", uses_hopper(builder) && element_bytes(builder) == 2},
          {"BIAS_T", job.bias_dtype},
          {"BIAS_IN_BASE_2", job.bias_in_base_2},
          {"D", statics.at("D")},
          {"MASKING", job.masking}};
}

Bindings common_bindings(const PlanBuilder& builder, const Attention& job) {
  Bindings bindings{{"batch", job.batch},
                    {"rows", job.rows},
                    {"heads", "H"},
                    {"queries", job.queries},
                    {"keys", job.keys},
                    {"bias", job.bias.address},
                    {"bias_map", job.bias.address},
                    {"mask", job.mask.address},
                    {"scale", real_argument(attention_scale(builder.statics()))}};
  bind_heads(bindings, "q", job.q);
  bind_heads(bindings, "k", job.k);
  bind_heads(bindings, "v", job.v);
  bind_strides(bindings, "bias", {"batch", "head", "query"}, job.bias.strides);
  bind_strides(bindings, "mask", {"batch", "row"}, job.mask.strides);
  return bindings;
}

std::string query_count(const Attention& job) {
  return fmt::format("({}) * ({}) * H * ({})", job.batch, job.rows, job.queries);
}

}  // namespace

Strided as_samples(const Strided& tensor, const std::string& samples) {
  const Strings& strides = tensor.strides;
  return {tensor.address, {fmt::format("{} * ({})", samples, strides[0]), strides[0], strides[1], strides[2]}};
}

void Attention::mask_with(PlanBuilder& builder, const Strided& keep, bool additive) {
  if (keep.address == kNull) return;
  masking = additive ? "add" : "replace";
  mask = {"packed_mask"};
  builder.buffer(mask.address,
                 fmt::format("({}) * ({}) * ceil_div({}, 64) * {}", batch, rows, keys, additive ? 256 : 8), Phase::run);
  Bindings bindings{{"packed", mask.address},
                    {"mask", keep.address},
                    {"inf", real_argument(additive ? real_of(builder.statics(), "inf") : 0)},
                    {"batch", batch},
                    {"rows", rows},
                    {"keys", keys}};
  bind_strides(bindings, "", {"batch", "row", "key"}, keep.strides);
  builder.launch("attention_mask", {{"MASK_T", builder.statics().at("mask_dtype")}, {"ADDITIVE", additive}}, bindings);
}

std::string Attention::reserve_statistics(PlanBuilder& builder) const {
  builder.buffer(kOwnStatistics, query_count(*this) + " * 8", Phase::run);
  return kOwnStatistics;
}

void Attention::forward(PlanBuilder& builder, const Outputs& outputs) const {
  Params statics = common_statics(builder, *this);
  statics["GATED"] = outputs.gate.address != kNull;
  statics["EXACT_MAXIMUM"] =
      outputs.maximum != kNull || (outputs.statistics != kNull && outputs.statistics != kOwnStatistics);
  Bindings bindings = common_bindings(builder, *this);
  bind_heads(bindings, "o", outputs.o);
  bind_heads(bindings, "gate", outputs.gate);
  bindings.insert({{"statistics", outputs.statistics}, {"lse", outputs.lse}, {"maximum", outputs.maximum}});
  builder.launch("attention", statics, bindings);
}

Parts Attention::backward(PlanBuilder& builder, const Gradients& gradients) const {
  // Enough slices of the rows for several waves of blocks, but none so short that its sums cost more than it does.
  const std::string tiles =
      fmt::format("max(1, ({}) * H * ceil_div({}, 128) * ceil_div({}, 64))", batch, queries, keys);
  Parts parts{kNull, fmt::format("max(1, min(({}) / 8, 6 * sm_count / {}))", rows, tiles),
              fmt::format("({}) * H * ({}) * round_up({}, 8)", batch, queries, keys)};
  if (gradients.wants_bias) parts.reserve(builder, "logits");
  builder.buffer("query_statistics", query_count(*this) + " * 16", Phase::run);

  Bindings bindings = common_bindings(builder, *this);
  bind_heads(bindings, "o", gradients.o);
  bind_heads(bindings, "grad_o", gradients.grad_o);
  bindings.insert({{"saved", gradients.statistics},
                   {"statistics", "query_statistics"},
                   {"statistics_map", "query_statistics"},
                   {"parts", parts.address},
                   {"slices", parts.slices}});
  const auto pass = [&](const char* name, const Strided& first, const Strided& second) {
    Params statics = common_statics(builder, *this);
    statics["PASS"] = name;
    bind_heads(bindings, "first", first);
    bind_heads(bindings, "second", second);
    builder.launch("attention_backward", statics, bindings);
  };
  pass("queries", gradients.grad_q, {});
  if (gradients.grad_k.address != kNull || gradients.grad_v.address != kNull) {
    pass("keys", gradients.grad_k, gradients.grad_v);
  }
  if (gradients.wants_bias) pass("bias", {}, {});
  return parts;
}

}  // namespace warpkiln::detail
