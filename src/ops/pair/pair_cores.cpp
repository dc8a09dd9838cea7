// The middles of the two triangle ops, as the ops that a network runs between those of `pair_rows`.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.hpp"
#include "ops/described_ops.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/layers/params.hpp"
#include "ops/pair/pair_attention.hpp"
#include "ops/pair/pair_stages.hpp"
#include "ops/pair/triangle_contraction.hpp"
#include "ops/reference/attention.hpp"
#include "ops/reference/layers.hpp"

namespace warpkiln::detail {
namespace {

std::vector<Requirement> core_requirements(const OpScope& scope, const Strings& inputs) {
  std::vector<Requirement> all = usual_requirements(scope, pair_grid(scope).rows());
  for (const std::string& name : inputs)
    all.push_back({all_contiguous(scope, {name}), name + " must be contiguous, and aligned to 16 bytes"});
  return all;
}

}  // namespace

namespace pair_contraction_op {
namespace {

using namespace reference;

std::vector<TensorSpec> tensors(const Params& /*statics*/) {
  return {with_channel_axis(activation("ab", "The channels of a, then of b", {"2*hidden", "B", "L", "L"}), 0),
          with_channel_axis(
              output("t", "Their contraction; in f16, centred and scaled as its norm would", {"hidden", "B", "L", "L"}),
              0)};
}

void check(const Params& statics) {
  if (dtype_of(statics, "dtype") == f32) reject("ab is f32; it must be bf16 or f16");
}

std::vector<Requirement> size_rules(const OpScope& scope) {
  return {{scope.size("L") % kTokenAlignment == 0, "L must be a multiple of 16; pad a and b with zeros"}};
}

double flops(const Params& params) {
  const double tokens = amount(params, "L");
  return 2 * amount(params, "hidden") * amount(params, "B") * tokens * tokens * tokens;
}

/// f16 could not hold the sums, so each pair's channels are changed in a way that their norm undoes.
Array narrowed(const Array& t, double eps) {
  const double ample = 65536 * eps;
  Array result(t.shape());
  for (std::int64_t first = 0; first < t.size(); first += t.columns()) {
    const double* row = t.values() + first;
    const Moments moments = moments_of(row, t.columns(), {0});
    const double factor = moments.rstd * std::sqrt(ample) < 1 ? moments.rstd * std::sqrt(std::max(ample, 1.0)) : 1;
    std::transform(row, row + t.columns(), result.values() + first,
                   [&](double value) { return (value - moments.mean) * factor; });
  }
  return result;
}

Array maths(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  const std::int64_t hidden = integer_of(params, "hidden");
  const bool outgoing = text_of(params, "direction") == "outgoing";
  const auto side = [&](const Indices& tokens, std::int64_t first) {
    return tape.read("ab", {{0, run_of(hidden, first)}, {1, grid[0]}, {outgoing ? 2 : 3, tokens}, outgoing ? 3 : 2});
  };
  const Array t = tape.select(batched_product(tape, side(grid[1], 0), side(grid[2], hidden)), {1, 2, 3, 0});
  return dtype_of(params, "dtype") == f16 ? narrowed(t, real_of(params, "eps")) : t;
}

OpDescription::Cases cases() {
  return {.small = listed_cases({"L=16 B=3 hidden=8", "L=80 direction=incoming", "L=144 hidden=24 backend=portable",
                                 "L=48 B=2 hidden=40 dtype=f16", "L=0"}),
          .large = listed_cases({"L=528 direction=incoming", "L=272 dtype=f16"}),
          .hard_modes = {"dtype=bf16 L=48"}};
}

}  // namespace

OpDescription describe() {
  return {.name = "pair_contraction",
          .summary = "The contraction in the middle of triangle_multiply, which networks run after pair_rows",
          .statics = with_common_statics(
              {channel_count("hidden", "Channels of a and of b", 128),
               choice_param("direction", "outgoing sums a_ik b_jk and incoming a_ki b_kj", {"outgoing", "incoming"}),
               eps_param()},
              {"weight_dtype", "mask_dtype"}),
          .sizes = {plain_size("B", "Batch"), contracted_token_size("Tokens, with their padding")},
          .tensors = tensors,
          .check = check,
          .size_rules = size_rules,
          .flops = flops,
          .maths = maths,
          .cases = cases};
}

}  // namespace pair_contraction_op

Planner pair_contraction_plan::forward_planner() {
  return {{"matmul_hopper", "matmul_portable", "narrow_columns"},
          {},
          [](const OpScope& scope) { return core_requirements(scope, {"ab"}); },
          [](PlanBuilder& builder) {
            TriangleContraction contraction(builder, pair_grid(builder));
            contraction.ab = builder.address("ab");
            contraction.t = builder.address("t");
            contraction.forward(true);
          }};
}

namespace pair_attention_op {
namespace {

using namespace reference;

std::vector<TensorSpec> tensors(const Params& /*statics*/) {
  const Strings pairs{"B", "L", "L", "H*D"};
  return {activation("q", "The queries", pairs),
          activation("k", "The keys", pairs),
          activation("v", "The values", pairs),
          activation("bias", "Of each query and key, times log2(e)", {"B", "H", "L", "L"}),
          token_mask("Where it is zero, the logit is -1e9", {"B", "L", "L"}),
          output("o", "The output", pairs)};
}

double flops(const Params& params) {
  const double tokens = amount(params, "L");
  return 4 * amount(params, "B") * amount(params, "H") * amount(params, "D") * tokens * tokens * tokens;
}

Array maths(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  const bool starting = text_of(params, "node") == "starting";
  const int second = starting ? 2 : 1;
  const Pick batch{0, grid[0]};
  const Pick rows{starting ? 1 : 2, grid[starting ? 1 : 2]};
  const Indices& queries = grid[starting ? 2 : 1];
  const auto heads = [&](const Array& pairs) { return split_heads(tape, pairs, integer_of(params, "H")); };
  const Array q = tape.read("q", {batch, rows, {second, queries}, 3});
  const Array bias = times(tape.read("bias", {batch, 1, {2, queries}, 3}), std::numbers::ln2);
  const Array o = attend(tape, {heads(q), heads(tape.read("k", {batch, rows, second, 3})),
                                heads(tape.read("v", {batch, rows, second, 3})), bias, attention_scale(params),
                                tape.read("mask", {batch, rows, second})})
                      .o;
  const Array merged = merge_heads(tape, o).reshaped(q.shape());
  return starting ? merged : tape.select(merged, {0, 2, 1, 3});
}

OpDescription::Cases cases() {
  return {.small = mix_cases(10, {{"L=8 B=3", "L=72 H=2 D=64", "L=136", "L=40 B=2 H=3 D=16", "L=200 H=1"},
                                  half_modes(),
                                  {"node=starting", "node=ending"},
                                  masks()}),
          .large = listed_cases({"L=392 node=ending"}),
          .hard_modes = {"dtype=bf16", "dtype=f16"}};
}

}  // namespace

OpDescription describe() {
  return {.name = "pair_attention",
          .summary = "The attention in the middle of triangle_attention_block, which networks run after pair_rows",
          .statics = with_common_statics(
              {heads_param(4), head_size_param(32),
               choice_param("node", "Attend along rows (starting) or along columns (ending)", {"starting", "ending"}),
               scale_param(), usually_given("mask")},
              {"weight_dtype"}),
          .sizes = {plain_size("B", "Batch"), token_size("L", "Tokens", 384)},
          .tensors = tensors,
          .check = check_all_heads_fit,
          .flops = flops,
          .maths = maths,
          .cases = cases};
}

}  // namespace pair_attention_op

Planner pair_attention_plan::forward_planner() {
  return {{"attention", "attention_hopper", "attention_mask"},
          {},
          [](const OpScope& scope) {
            std::vector<Requirement> all = core_requirements(scope, {"q", "k", "v"});
            all.push_back({all_rows_aligned(scope, {"bias"}), "each row of bias must start on 16 bytes; pad them"});
            return all;
          },
          [](PlanBuilder& builder) {
            attend_over_pairs(builder, builder.address("o"),
                              {builder.address("q"), builder.address("k"), builder.address("v")},
                              builder.given("bias"));
          }};
}

}  // namespace warpkiln::detail
