#include <algorithm>
#include <numbers>

#include "ops/described_ops.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/layers/params.hpp"
#include "ops/reference/attention.hpp"
#include "ops/reference/layers.hpp"

namespace warpkiln::detail::triangle_attention_block_op {
namespace {

using namespace reference;

std::vector<TensorSpec> tensors(const Params& /*statics*/) {
  const Strings heads{"B", "L", "L", "H*D"};
  TensorSpec statistics = softmax_statistics({"B", "L", "H", "L", "2"});
  statistics.doc = "For the backward: the log-sum-exp in base 2, and what its rounding lost";
  statistics.fill = TensorSpec::Fill::logits;
  return {stream(activation("x", "The pairs", {"B", "L", "L", "C"})),
          weights("w_q", "Makes the queries", {"H*D", "C"}),
          weights("w_k", "Makes the keys", {"H*D", "C"}),
          weights("w_v", "Makes the values", {"H*D", "C"}),
          weights("w_g", "Makes the gate", {"H*D", "C"}),
          weights("w_bias", "Makes the bias of the logits", {"H", "C"}),
          weights("w_o", "Makes the output", {"C", "H*D"}),
          token_mask("Where it is zero, the logit is -1e9", {"B", "L", "L"}),
          gain("norm_weight", "Of the layer norm", {"C"}),
          bias("norm_bias", "Of the layer norm", {"C"}),
          bias("b_g", "Goes with w_g", {"H*D"}),
          bias("b_o", "Goes with w_o", {"C"}),
          gain("q_norm_weight", "Of the RMS norm of q", {"D"}),
          gain("k_norm_weight", "Of the RMS norm of k", {"D"}),
          output("y", "The output", {"B", "L", "L", "C"}),
          for_backward("q", "the queries, before their norm", heads),
          for_backward("k", "the keys, before their norm", heads),
          for_backward("v", "the values", heads),
          for_backward("bias", "the bias of the logits, in base 2", {"B", "H", "L", "L"}),
          for_backward("o", "the attention's output, before the gate", heads),
          statistics};
}

void check(const Params& statics) {
  check_all_heads_fit(statics);
  if (!flag_of(statics, "norm_qk")) forbid_given(statics, {"q_norm_weight", "k_norm_weight"}, "norm_qk is not set");
}

double flops(const Params& params) {
  const double tokens = amount(params, "L");
  const double width = amount(params, "H") * amount(params, "D");
  return 2 * amount(params, "B") * tokens * tokens *
         (amount(params, "C") * (5 * width + amount(params, "H")) + 2 * tokens * width);
}

Array maths(Tape& tape, const Params& params, const std::string& result, const Grid& grid) {
  // All of this is the starting node's, on axes that the ending node swaps.
  const bool starting = text_of(params, "node") == "starting";
  const int first = starting ? 1 : 2;
  const int second = starting ? 2 : 1;
  const Pick batch{0, grid[0]};
  const double eps = real_of(params, "eps");
  const auto norm = [&](const Array& x) {
    return normalise(tape, x, {eps}, tape.read("norm_weight"), tape.read("norm_bias"));
  };
  const auto heads = [&](const Array& normed, const std::string& name) {
    const Array split = split_heads(tape, linear(tape, normed, tape.read("w_" + name)), integer_of(params, "H"));
    return name != "v" && flag_of(params, "norm_qk")
               ? normalise(tape, split, {eps, false}, tape.read(name + "_norm_weight"))
               : split;
  };

  const auto bias_of = [&](const Indices& queries) {
    const Array normed = norm(tape.read("x", {batch, {first, queries}, second, 3}));
    return tape.select(linear(tape, normed, tape.read("w_bias")), {0, 3, 1, 2});
  };
  if (result == "q" || result == "k" || result == "v")
    return linear(tape, norm(tape.read("x", {batch, {1, grid[1]}, {2, grid[2]}, 3})), tape.read("w_" + result));
  if (result == "bias") {
    const Array bias = tape.select(bias_of(grid[2]), {0, {1, grid[1]}, 2, 3});
    Array in_base_2(bias.shape());
    std::transform(bias.values(), bias.values() + bias.size(), in_base_2.values(),
                   [](double value) { return value * std::numbers::log2e; });
    return in_base_2;
  }

  const bool of_softmax = result == "statistics";
  const Pick rows{first, grid[of_softmax || starting ? 1 : 2]};
  const Indices& queries = grid[of_softmax ? 3 : starting ? 2 : 1];
  const Array x = tape.read("x", {batch, rows, {second, queries}, 3});
  const Array of_queries = norm(x);
  const Array of_keys = norm(tape.read("x", {batch, rows, second, 3}));
  const Array bias = bias_of(queries);
  const Attended attended = attend(tape, {heads(of_queries, "q"), heads(of_keys, "k"), heads(of_keys, "v"), bias,
                                          attention_scale(params), tape.read("mask", {batch, rows, second})});
  if (of_softmax) {
    const Indices shape{std::ssize(grid[0]) * std::ssize(grid[1]), integer_of(params, "H"), std::ssize(queries), 2};
    return tape.select(split_log_sum_exp(attended).reshaped(shape), {0, {1, grid[2]}, 2, 3});
  }
  const Array gate = linear(tape, of_queries, tape.read("w_g"), tape.read("b_g"));
  const Array o = merge_heads(tape, attended.o).reshaped(gate.shape());
  if (result == "o") return starting ? o : tape.select(o, {0, 2, 1, 3});
  const Array gated = sigmoid_gate(tape, gate, o);
  const Array update = linear(tape, gated, tape.read("w_o"), tape.read("b_o"));
  const Array y = flag_of(params, "residual") ? add(tape, x, update) : update;
  return starting ? y : tape.select(y, {0, 2, 1, 3});
}

OpDescription::Cases cases() {
  const Factor views{"",
                     "",
                     {"", {{"x", padded()}, {"mask", padded()}, {"w_q", padded()}}},
                     {"",
                      {{"x", unaligned()},
                       {"mask", unaligned()},
                       {"w_k", unaligned()},
                       {"w_o", reversed()},
                       {"norm_weight", shifted()}}},
                     {"", {{"x", ordered({0, 2, 1, 3})}, {"mask", ordered({0, 2, 1})}, {"w_bias", reversed()}}}};
  const auto family = [&](std::size_t count, const Factor& modes, const Factor& shapes) {
    return mix_cases(count, {shapes,
                             modes,
                             {"node=starting", "node=ending"},
                             views,
                             masks(),
                             weight_dtypes(),
                             on_or_off("residual"),
                             {"", "has_b_g=true has_b_o=true", "has_b_g=true scale=0.1"},
                             {"", "", "norm_qk=true", "norm_qk=true has_q_norm_weight=true has_k_norm_weight=true"},
                             {"", "has_norm_bias=false eps=0.01", "has_norm_weight=false has_norm_bias=false"}});
  };
  std::vector<OpCase> small =
      family(14, half_modes(), {"L=1 B=3", "L=17 B=2", "L=40", "L=64", "L=65", "L=130", "L=33 B=2 C=64 D=16"});
  append(small,
         family(18, all_modes(),
                {"L=29 C=8 H=1 D=8", "L=67 C=24 H=3 D=16", "L=16 B=3 C=72 H=2 D=64", "L=37", "L=19 B=2 C=136 H=2 D=48",
                 "L=33 C=256 H=8", "L=21 C=384 H=16 D=24", "L=9 C=1024 H=8 D=128", "L=24 H=1 D=128"}));
  append(small, listed_cases({"L=21 eps=0", "L=0", "B=0 L=5 dtype=f32"}));
  // The fused projections, at widths that fill no tile.
  append(small, listed_cases({"L=35 B=2 C=72 H=5 D=24 node=ending has_b_g=true has_b_o=true", "L=21 C=8 H=16 D=8",
                              "L=50 C=120 H=1 D=8 dtype=f16 residual=true backend=portable"}));
  // Training, on the fused path and off it.
  for (const std::string problem :
       {"L=136 residual=true", "L=70 deterministic=true", "L=67 B=2 node=ending has_b_g=true has_b_o=true",
        "L=72 dtype=f16 has_mask=false", "L=35 C=72 H=5 D=24 backend=portable",
        "L=40 dtype=f32 precision=bf16 weight_dtype=bf16 residual=true", "L=21 dtype=f32",
        "L=33 D=16 norm_qk=true has_q_norm_weight=true node=ending", "L=19 C=256 H=4 D=64", "L=0"}) {
    const std::string saving =
        problem + " has_q=true has_k=true has_v=true has_bias=true has_o=true has_statistics=true";
    append(small, listed_cases({saving.c_str()}));
  }
  append(small, listed_cases({"L=20 has_q=true", "L=20 has_statistics=true norm_qk=true"}));
  return {small, large_cases("L=385 node=ending residual=true", "L=4096", "L=4100 node=ending")};
}

}  // namespace

OpDescription describe() {
  return {.name = "triangle_attention_block",
          .summary = "A layer norm, the projections, triangle attention, a gate and the output projection",
          .statics = with_common_statics(
              {channel_count("C", "Channels", 128), heads_param(4), head_size_param(32),
               choice_param("node", "Attend along rows (starting) or along columns (ending)", {"starting", "ending"}),
               flag("norm_qk", "Take the RMS norm of each head of q and k"), residual_param(), scale_param(),
               deterministic_param(), eps_param(), usually_given("mask"), usually_given("norm_weight"),
               usually_given("norm_bias")}),
          .sizes = {plain_size("B", "Batch"), token_size("L", "Tokens", 384)},
          .tensors = tensors,
          .check = check,
          .flops = flops,
          .maths = maths,
          .is_module = true,
          .cases = cases};
}

}  // namespace warpkiln::detail::triangle_attention_block_op
