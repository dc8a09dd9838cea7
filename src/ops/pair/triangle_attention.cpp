#include <cmath>
#include <numbers>

#include "ops/described_ops.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/layers/params.hpp"
#include "ops/reference/attention.hpp"

namespace warpkiln::detail::triangle_attention_op {
namespace {

using namespace reference;

std::vector<TensorSpec> tensors(const Params& /*statics*/) {
  TensorSpec lengths = optional(activation("lengths", "Keys from here on are dropped", {"B", "N", "1", "1", "1"}));
  lengths.dtype = "i32";
  lengths.fill = TensorSpec::Fill::key_count;
  lengths.differentiable = false;
  const auto of_logits = [](const char* name, const char* doc, Strings shape) {
    TensorSpec spec = with_channel_axis(statistic(name, doc, std::move(shape)), 4);
    spec.fill = TensorSpec::Fill::logits;
    return spec;
  };
  TensorSpec statistics = softmax_statistics({"B", "N", "H", "Q", "2"});
  statistics.fill = TensorSpec::Fill::logits;
  return {activation("q", "The queries", {"B", "N", "H", "Q", "D"}),
          activation("k", "The keys", {"B", "N", "H", "K", "D"}),
          activation("v", "The values", {"B", "N", "H", "K", "D"}),
          logit_bias("Is added to the logits of every row", {"B", "1", "H", "Q", "K"}),
          token_mask("Where it is zero, the logit is -1e9", {"B", "N", "1", "1", "K"}),
          lengths,
          saved(output("o", "The output", {"B", "N", "H", "Q", "D"})),
          of_logits("lse", "The log of the sum of exp(logit)", {"B", "N", "H", "Q"}),
          of_logits("maximum", "The largest logit", {"B", "N", "H", "Q"}),
          statistics};
}

void check(const Params& statics) {
  check_all_heads_fit(statics);
  if (flag_of(statics, "has_lengths")) forbid_given(statics, {"mask"}, "so is lengths, which takes its place");
  if (flag_of(statics, "lse_statistics")) forbid_given(statics, {"maximum"}, "lse_statistics is set, which finds none");
}

double flops(const Params& params) {
  return 4 * amount(params, "B") * amount(params, "N") * amount(params, "H") * amount(params, "Q") *
         amount(params, "K") * amount(params, "D");
}

Array maths(Tape& tape, const Params& params, const std::string& result, const Grid& grid) {
  const Pick batch{0, grid[0]};
  const Pick rows{1, grid[1]};
  const Pick heads{2, grid[2]};
  const Pick queries{3, grid[3]};
  const Attended attended =
      attend(tape, {tape.read("q", {batch, rows, heads, queries, 4}), tape.read("k", {batch, rows, heads, 3, 4}),
                    tape.read("v", {batch, rows, heads, 3, 4}), tape.read("bias", {batch, heads, queries, 4}),
                    attention_scale(params), tape.read("mask", {batch, rows, 4}), tape.read("lengths", {batch, rows})});
  if (result == "statistics" && flag_of(params, "lse_statistics")) return split_log_sum_exp(attended);
  const auto& [o, maximum, log_sum] = attended;
  if (result == "o") return o;
  if (result == "maximum") return maximum;
  Array values({maximum.size(), result == "lse" ? 1 : 2});
  double* next = values.values();
  for (std::int64_t row = 0; row < values.rows(); ++row) {
    const double largest = maximum.values()[row];
    if (result == "lse") {
      *next++ = largest + log_sum.values()[row];
    } else {
      *next++ = std::isinf(largest) ? 0 : largest * std::numbers::log2e;
      *next++ = log_sum.values()[row] * std::numbers::log2e;
    }
  }
  return values;
}

OpDescription::Cases cases() {
  const OpCase::Layout by_token = ordered({0, 1, 3, 2, 4});   // A view of [B, N, Q, H * D].
  const OpCase::Layout by_column = ordered({0, 3, 1, 2, 4});  // Likewise, at the ending node.
  const Factor views{
      "",
      {"", {{"q", by_token}, {"k", by_token}, {"v", by_token}, {"bias", ordered({0, 1, 3, 4, 2})}}},
      {"",
       {{"q", by_column},
        {"k", by_column},
        {"v", by_column},
        {"mask", reversed()},
        {"o", by_token},
        {"grad_q", by_token},
        {"grad_k", by_token},
        {"grad_v", by_column}}},
      {"", {{"q", padded()}, {"v", padded()}, {"bias", padded()}, {"o", padded()}, {"grad_k", padded()}}},
      {"",
       {{"q", unaligned()},
        {"k", reversed()},
        {"v", unaligned()},
        {"bias", unaligned()},
        {"mask", unaligned()},
        {"lengths", unaligned()}}}};
  const auto family = [&](std::size_t count, const Factor& modes, const Factor& shapes) {
    return mix_cases(count, {shapes,
                             modes,
                             views,
                             {"has_mask=false", "", "mask_dtype=bool", "has_lengths=true"},
                             {"", "bias_dtype=f32"},
                             {"", "has_lse=true has_maximum=true", "has_statistics=true",
                              "has_lse=true has_statistics=true scale=0.1"}});
  };
  std::vector<OpCase> small =
      family(14, half_modes(),
             {"Q=1 N=5", "Q=17 B=2", "Q=64 N=9", "Q=65", "Q=130 N=7", "Q=33 K=129 N=6 B=2", "Q=128 K=256 N=5 H=8"});
  append(small, family(20, all_modes(),
                       {"D=8 H=1 Q=31", "D=16 H=4 Q=67 N=5", "D=24 H=16 Q=40 N=1 B=2", "D=32 H=4 Q=70 N=6",
                        "D=48 H=16 Q=129 N=2", "D=64 H=2 Q=96 K=23 N=5 B=3", "D=72 H=3 Q=19 K=130 N=5",
                        "D=128 H=2 Q=66 N=5", "D=128 H=8 Q=9", "D=16 H=3 Q=200 N=4"}));
  append(small,
         listed_cases({"Q=0 N=3 K=4", "Q=5 K=0 has_lse=true has_statistics=true", "Q=5 N=0", "B=0 Q=5 dtype=f32"}));
  // Each layout of attention_hopper, and logits that leave the range of its unshifted weights, early or late.
  append(small, listed_cases({"Q=385 N=7 K=200 mask_dtype=bool", "Q=193 N=4 B=2 has_mask=false bias_dtype=f32",
                              "Q=260 N=3 K=70 D=64 H=2", "Q=40 N=5 K=3 D=8", "Q=9 N=2 K=0", "Q=70 N=5 K=300 scale=2",
                              "Q=70 N=5 K=300 scale=30 has_mask=false", "Q=200 N=3 K=130 scale=30 D=16"}));
  // Several slices of the rows for the bias's gradient, each with several groups of rows, the last of them short.
  append(small, listed_cases({"Q=150 N=43 K=140 H=2", "Q=70 N=27 K=260 H=1 B=2 D=24 has_lengths=true dtype=f16",
                              "Q=97 N=35 K=33 H=3 D=16 has_mask=false bias_dtype=f32"}));
  append(small, listed_cases({"Q=150 N=43 K=140 H=2 deterministic=true",
                              "Q=97 N=35 K=33 B=2 H=3 D=16 has_lengths=true bias_dtype=f32 deterministic=true"}));
  append(small,
         listed_cases({"Q=130 N=9 has_statistics=true lse_statistics=true",
                       "Q=70 N=5 dtype=f16 has_lengths=true has_lse=true has_statistics=true lse_statistics=true"}));
  for (const char* params : {"Q=72 N=3 B=2 backend=hopper", "Q=72 N=3 B=2 backend=portable"}) {
    OpCase expanded = listed_cases({params}).front();
    expanded.layouts = {
        {"bias", broadcast({0})}, {"k", broadcast({1})}, {"v", broadcast({2})}, {"grad_o", broadcast({3})}};
    small.push_back(expanded);
  }
  return {small, large_cases("Q=385 has_lse=true", "Q=4096", "Q=4100")};
}

}  // namespace

OpDescription describe() {
  SizeSpec rows = plain_size("N", "Rows, which share the bias", 768, "Q");
  rows.bounds = {16};
  SizeSpec keys = plain_size("K", "Keys", 768, "Q");
  keys.max = kMostTokens;
  return {.name = "triangle_attention",
          .summary = "o = softmax(scale * q k + bias) v for each row, with one bias for all rows",
          .statics = with_common_statics(
              {heads_param(4), head_size_param(32), bias_dtype_param(), scale_param(), deterministic_param(),
               flag("lse_statistics", "statistics holds the log-sum-exp and what its rounding lost, which is faster"),
               flag("has_lengths", "lengths is given"), usually_given("mask", {{"has_lengths", true}})},
              {"weight_dtype"}),
          .sizes = {plain_size("B", "Batch"), rows, token_size("Q", "Queries", 768), keys},
          .tensors = tensors,
          .check = check,
          .flops = flops,
          .maths = maths,
          .cases = cases};
}

}  // namespace warpkiln::detail::triangle_attention_op
