#include "ops/layers/attention.hpp"

#include <utility>

#include "ops/layers/params.hpp"

namespace warpkiln::detail {
namespace {

std::string usual_form(const Attention& job) { return job.masking == "add" ? "additive" : "bits"; }

void bind_heads(Arguments& arguments, const std::string& name, const Strided& heads) {
  arguments[name] = arguments[name + "_map"] = heads.address;
  bind_strides(arguments, name, {"batch", "row", "head", "token"}, heads.strides);
}

Params common_statics(const PlanBuilder& builder, const Attention& job) {
  const Params& statics = builder.statics();
  return {{"T", statics.at("dtype")},
          {"PRECISION", product_precision(statics)},
          {"WGMMA", uses_hopper(builder) && element_bytes(builder) == 2},
          {"BIAS_T", job.bias.address.dtype()},
          {"BIAS_IN_BASE_2", job.bias_in_base_2},
          {"D", statics.at("D")},
          {"MASKING", job.masking}};
}

Arguments common_arguments(const PlanBuilder& builder, const Attention& job) {
  Arguments arguments{{"batch", job.batch},
                      {"rows", job.rows},
                      {"heads", builder.size("H")},
                      {"queries", job.queries},
                      {"keys", job.keys},
                      {"bias", job.bias.address},
                      {"bias_map", job.bias.address},
                      {"mask", job.packed_form.empty() ? job.mask.address : job.packed_mask},
                      {"scale", attention_scale(builder.statics())}};
  bind_heads(arguments, "q", job.q);
  bind_heads(arguments, "k", job.k);
  bind_heads(arguments, "v", job.v);
  bind_strides(arguments, "bias", {"batch", "head", "query"}, job.bias.strides);
  bind_strides(arguments, "mask", {"batch", "row"}, job.mask.strides);
  return arguments;
}

/// The matrix cores add that kernel's mask before the scale, which must therefore keep it hugely negative.
bool suits_unshifted(const PlanBuilder& builder, const Attention& job) {
  const Params& statics = builder.statics();
  return uses_hopper(builder) && element_bytes(builder) == 2 && integer_of(statics, "D") <= 64 && job.many_rows &&
         (job.masking == "none" || job.masking == "replace") && attention_scale(statics) > 1e-9;
}

bool suits_samples(const PlanBuilder& builder) {
  const std::int64_t width = integer_of(builder.statics(), "D");
  return uses_hopper(builder) && element_bytes(builder) == 2 && width % 16 == 0 && width <= 64;
}

/// Wider heads leave registers for too few rows, and each row's gradient of the bias would go through memory.
bool suits_two_passes(const PlanBuilder& builder, const Attention& job) {
  return uses_hopper(builder) && element_bytes(builder) == 2 && integer_of(builder.statics(), "D") <= 32 &&
         job.many_rows && job.masking != "add";
}

/// Of the pass that sums the gradients of the keys and the bias together.
constexpr std::int64_t kKeysOfBlock = 128;

/// How many blocks share the rows of one part of the bias: enough to fill the GPU, but none with so few rows that its
/// sums cost more than it does.
Expr row_slices(const PlanBuilder& builder, const Attention& job, bool two_passes) {
  const Expr matrices = job.batch * builder.size("H");
  const Expr blocks = max(1, two_passes ? matrices * ceil_div(job.keys, kKeysOfBlock)
                                        : matrices * ceil_div(job.queries, 128) * ceil_div(job.keys, 64));
  const Expr waves = two_passes ? choose(4 * blocks <= builder.sm_count(), 1, 4) : 6;
  return max(1, min(job.rows / 8, waves * builder.sm_count() / blocks));
}

Expr query_count(const PlanBuilder& builder, const Attention& job) {
  return job.batch * job.rows * builder.size("H") * job.queries;
}

}  // namespace

Strided as_samples(const Strided& tensor, const Expr& samples) {
  Strided view = tensor.axes({0, 0, 1, 2});
  view.strides[0] = samples * view.strides[0];
  return view;
}

void Attention::mask_with(const Strided& keep, bool additive) {
  if (!keep.address) return;
  masking = additive ? "add" : "replace";
  mask = keep;
}

void Attention::pack_mask(PlanBuilder& builder, const std::string& form) {
  if ((masking != "add" && masking != "replace") || std::exchange(packed_form, form) == form) return;
  const int tile_bytes = form == "bits" ? 8 : form == "terms" ? 128 : 256;
  packed_mask = builder.buffer(u8, batch * rows * (ceil_div(keys, 64) + (form == "terms" ? 1 : 0)) * tile_bytes);
  Arguments arguments{{"packed", packed_mask},
                      {"mask", mask.address},
                      {"inf", masking == "add" ? real_of(builder.statics(), "inf") : 0},
                      {"batch", batch},
                      {"rows", rows},
                      {"keys", keys}};
  bind_strides(arguments, "", {"batch", "row", "key"}, mask.strides);
  builder.launch("attention_mask", {{"MASK_T", builder.statics().at("mask_dtype")}, {"FORM", form}}, arguments);
}

Attention::Outputs Attention::outputs_for_backward(PlanBuilder& builder, const Strided& o) const {
  return {.o = o, .statistics = builder.buffer(f32, 2 * query_count(builder, *this)), .only_for_backward = true};
}

void Attention::forward(PlanBuilder& builder, const Outputs& outputs) {
  const bool gated = outputs.gate.address.exists();
  const bool exact_maximum = outputs.maximum || (outputs.statistics && !outputs.only_for_backward);
  const bool unshifted = !gated && !exact_maximum && !outputs.lse && suits_unshifted(builder, *this);
  pack_mask(builder, unshifted ? "terms" : usual_form(*this));
  Params statics = common_statics(builder, *this);
  Arguments arguments = common_arguments(builder, *this);
  bind_heads(arguments, "o", outputs.o);
  arguments["statistics"] = outputs.statistics;
  if (unshifted) {
    statics.erase("WGMMA");
    return builder.launch("attention_hopper", statics, arguments);
  }
  bind_heads(arguments, "gate", outputs.gate);
  arguments.insert({{"lse", outputs.lse}, {"maximum", outputs.maximum}, {"scale_factor", scale_factor}});
  if (scale_factor && gated && suits_samples(builder)) {
    for (const char* fixed : {"WGMMA", "BIAS_IN_BASE_2", "PRECISION"}) statics.erase(fixed);
    return builder.launch("sample_attention", statics, arguments);
  }
  statics.insert({{"GATED", gated}, {"EXACT_MAXIMUM", exact_maximum}, {"RESCALED", scale_factor.exists()}});
  builder.launch("attention", statics, arguments);
}

LogitGradients Attention::backward(PlanBuilder& builder, const Gradients& gradients) {
  pack_mask(builder, usual_form(*this));
  const bool two_passes = suits_two_passes(builder, *this);
  const bool sums_with_keys = two_passes && gradients.wants_bias;
  const bool shares_sums = sums_with_keys && !flag_of(builder.statics(), "deterministic");
  if (shares_sums) builder.note_atomics("set the parameter deterministic");
  const Expr heads = builder.size("H");
  const Expr matrices = batch * heads;
  const Exprs padded{batch, heads, shares_sums ? round_up(queries, 64) : queries,
                     round_up(keys, shares_sums ? kKeysOfBlock : 8)};
  // With no rows nothing is launched, and so nothing is cleared.
  Parts parts{shares_sums ? min(rows, 1) : row_slices(builder, *this, two_passes), product(padded)};
  if (gradients.wants_bias) parts.reserve(builder);
  // Two passes also keep them in a second form, and a word that says whether 64 queries have that.
  const Expr folded_words = 4 * query_count(builder, *this) + matrices * rows * ceil_div(queries, 64);
  const Address query_statistics =
      builder.buffer(f32, 4 * query_count(builder, *this) + (two_passes ? folded_words : 0));

  Arguments arguments = common_arguments(builder, *this);
  bind_heads(arguments, "o", gradients.o);
  bind_heads(arguments, "grad_o", gradients.grad_o);
  arguments.insert({{"saved", gradients.statistics},
                    {"statistics", query_statistics},
                    {"statistics_map", query_statistics},
                    {"running_sums", shares_sums ? parts.address : Address()},
                    {"slices", parts.slices}});
  const auto pass = [&](const std::string& name, const Strided& first, const Strided& second) {
    Params statics = common_statics(builder, *this);
    statics["PASS"] = name;
    if (two_passes) statics.erase("WGMMA");
    if (name == "keys_and_bias") statics["REPEATABLE"] = !shares_sums;
    arguments["new_statistics"] = name == "queries" ? query_statistics : Address();
    arguments["parts"] = name.ends_with("bias") && !shares_sums ? parts.address : Address();
    bind_heads(arguments, "first", first);
    bind_heads(arguments, "second", second);
    builder.launch(two_passes ? "attention_backward_hopper" : "attention_backward", statics, arguments);
  };
  pass("queries", gradients.grad_q, {});
  if (sums_with_keys && !shares_sums) {
    arguments["running_sums"] =
        builder.buffer(f32, parts.slices * matrices * round_up(keys, kKeysOfBlock) * round_up(queries, 64));
  }
  if (sums_with_keys || gradients.grad_k.address || gradients.grad_v.address)
    pass(sums_with_keys ? "keys_and_bias" : "keys", gradients.grad_k, gradients.grad_v);
  if (gradients.wants_bias && !two_passes) pass("bias", {}, {});
  return {.logits = as_logits(View::contiguous(parts.address, padded)),
          .parts = parts.slices,
          .part_stride = parts.width,
          .are_running_sums = shares_sums};
}

}  // namespace warpkiln::detail
