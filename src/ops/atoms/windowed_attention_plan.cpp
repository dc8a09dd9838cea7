// One launch forward and two backward, on the caller's tensors. Those whose rows are not aligned are copied.
#include "ops/described_ops.hpp"
#include "ops/layers/params.hpp"
#include "ops/layers/views.hpp"

namespace warpkiln::detail::windowed_attention_plan {
namespace {

std::vector<Requirement> requirements(const OpScope& scope) {
  std::vector<Requirement> all = attention_requirements(
      scope, scope.size("B") * max(scope.size("N"), 1) * scope.size("H") * ceil_div(scope.size("L"), 32));
  for (const std::string name : {"statistics", "grad_bias"}) {
    all.push_back({all_contiguous(scope, {name}), name + " must be contiguous, and aligned to 16 bytes"});
  }
  return all;
}

void bind_heads(Arguments& arguments, const std::string& name, const Strided& heads) {
  arguments[name] = heads.address;
  bind_strides(arguments, name, {"batch", "row", "head", "token"}, heads.strides);
}

/// What all the launches take.
struct Windows {
  explicit Windows(PlanBuilder& builder) {
    uses_hopper(builder);  // One kernel serves both back ends, but one that cannot be had is still refused.
    const Params& op = builder.statics();
    statics = {{"T", op.at("dtype")},
               {"PRECISION", product_precision(op)},
               {"BIAS_T", op.at("bias_dtype")},
               {"MASK_T", op.at("mask_dtype")},
               {"D", op.at("D")},
               {"BLOCK", op.at("block")},
               {"WINDOW", op.at("window")},
               {"BIASED", op.at("has_bias")}};
    const Strided bias = builder.given("bias");
    const Strided mask = builder.given("mask");
    arguments = {{"batch", builder.size("B")},  {"rows", builder.size("N")}, {"heads", builder.size("H")},
                 {"length", builder.size("L")}, {"bias", bias.address},      {"mask", mask.address},
                 {"scale", attention_scale(op)}};
    bind_strides(arguments, "bias", {"batch", "head", "query", "place"}, bias.strides);
    bind_strides(arguments, "mask", {"batch", "token"}, mask.strides);
    for (const char* name : {"q", "k", "v"}) {
      bind_heads(arguments, name, readable(builder, name, builder.variant("aligned")));
    }
  }

  void attend(PlanBuilder& builder, const Strided& o, const Address& statistics) const {
    Arguments all = arguments;
    bind_heads(all, "o", o);
    all["statistics"] = statistics;
    builder.launch("attend_windows", statics, all);
  }

  Params statics;
  Arguments arguments;
};

void forward(PlanBuilder& builder) {
  Windows(builder).attend(builder, builder.given("o"), builder.address("statistics"));
}

void backward(PlanBuilder& builder) {
  const Windows windows(builder);
  const Exprs shape = builder.tensor("q").shape;
  const Expr queries = product(std::span(shape).first(4));
  Address saved = builder.address("statistics");
  if (!saved) {
    saved = builder.buffer(f32, 2 * queries);
    windows.attend(builder, scratch_tensor(builder, shape), saved);
  }
  const Address query_statistics = builder.buffer(f32, 4 * queries);
  const Address grad_bias = wanted(builder, "bias");
  const Address bias_sums =
      grad_bias && grad_bias.dtype() != f32 ? builder.buffer(f32, builder.tensor("grad_bias").elements()) : grad_bias;

  Arguments arguments = windows.arguments;
  bind_heads(arguments, "grad_o", readable(builder, "grad_o", builder.variant("aligned")));
  arguments.insert(
      {{"saved", saved}, {"statistics", query_statistics}, {"bias_sums", bias_sums}, {"grad_bias", grad_bias}});
  const auto pass = [&](bool owns_keys, const Strided& first, const Strided& second) {
    Params statics = windows.statics;
    statics["OWNS_KEYS"] = owns_keys;
    statics["SUMS_BIAS"] = !owns_keys && grad_bias;
    bind_heads(arguments, "first", first);
    bind_heads(arguments, "second", second);
    builder.launch("attend_windows_backward", statics, arguments);
  };
  pass(false, builder.given("grad_q"), {});
  if (wanted(builder, "k") || wanted(builder, "v")) {
    pass(true, builder.given("grad_k"), builder.given("grad_v"));
  }
}

}  // namespace

Planner forward_planner() {
  return {{"attend_windows", "copy_strided"}, {{"aligned", heads_are_aligned}}, requirements, forward};
}

Planner backward_planner() {
  return {{"attend_windows_backward", "attend_windows", "copy_strided"},
          {{"aligned", heads_are_aligned}},
          requirements,
          backward};
}

}  // namespace warpkiln::detail::windowed_attention_plan
