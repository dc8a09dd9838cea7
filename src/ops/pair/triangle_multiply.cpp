#include "ops/described_ops.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/layers/params.hpp"
#include "ops/reference/layers.hpp"

namespace warpkiln::detail::triangle_multiply_op {
namespace {

using namespace reference;

std::vector<TensorSpec> tensors(const Params& /*statics*/) {
  const Strings pairs{"B", "L", "L", "C"};
  TensorSpec dropout = optional(activation("dropout_scale", "Multiplies the update; any axis may be 1", pairs));
  dropout.fill = TensorSpec::Fill::dropout;
  dropout.broadcasts = true;
  dropout.differentiable = false;
  return {stream(activation("x", "The pairs", pairs)),
          weights("p_in_weight", "Projects onto a, then b", {"2*hidden", "C"}),
          weights("g_in_weight", "Gates a, then b", {"2*hidden", "C"}),
          weights("p_out_weight", "Projects the normed contraction", {"C", "hidden"}),
          weights("g_out_weight", "Gates the update", {"C", "C"}),
          token_mask("Multiplies a and b", {"B", "L", "L"}),
          gain("norm_in_weight", "Of the norm of x", {"C"}),
          bias("norm_in_bias", "Of the norm of x", {"C"}),
          bias("p_in_bias", "Goes with p_in_weight", {"2*hidden"}),
          bias("g_in_bias", "Goes with g_in_weight", {"2*hidden"}),
          gain("norm_out_weight", "Of the norm of the contraction", {"hidden"}),
          bias("norm_out_bias", "Of the norm of the contraction", {"hidden"}),
          bias("p_out_bias", "Goes with p_out_weight", {"C"}),
          bias("g_out_bias", "Goes with g_out_weight", {"C"}),
          dropout,
          output("y", "The output", pairs)};
}

double flops(const Params& params) {
  const double tokens = amount(params, "L");
  const double channels = amount(params, "C");
  const double hidden = amount(params, "hidden");
  return 2 * amount(params, "B") * tokens * tokens * (5 * channels * hidden + channels * channels + tokens * hidden);
}

Array norm_in(Tape& tape, const Params& params, const Array& x) {
  return normalise(tape, x, {real_of(params, "eps")}, tape.read("norm_in_weight"), tape.read("norm_in_bias"));
}

/// [channels, B, I, J], for `count` hidden channels from `first` on.
Array contract(Tape& tape, const Params& params, const Grid& grid, bool outgoing, std::int64_t first,
               std::int64_t count) {
  const auto side = [&](const Indices& tokens, const Indices& rows) {
    Picks picks{{0, grid[0]}, {outgoing ? 1 : 2, tokens}, outgoing ? 2 : 1};
    const Array mask = tape.read("mask", picks);
    picks.emplace_back(3);
    const Array normed = norm_in(tape, params, tape.read("x", picks));
    const auto project = [&](const std::string& name) {
      return linear(tape, normed, tape.read(name + "_weight", {{0, rows}, 1}), tape.read(name + "_bias", {{0, rows}}));
    };
    return tape.select(scale(tape, sigmoid_gate(tape, project("g_in"), project("p_in")), mask), {3, 0, 1, 2});
  };
  return batched_product(tape, side(grid[1], run_of(count, first)),
                         side(grid[2], run_of(count, first + integer_of(params, "hidden"))));
}

Array maths(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  const std::int64_t hidden = integer_of(params, "hidden");
  const std::string& direction = text_of(params, "direction");
  const Array by_channel = direction == "both"
                               ? concatenate(tape, {contract(tape, params, grid, true, 0, hidden / 2),
                                                    contract(tape, params, grid, false, hidden / 2, hidden / 2)})
                               : contract(tape, params, grid, direction == "outgoing", 0, hidden);
  const Array t = normalise(tape, tape.select(by_channel, {1, 2, 3, 0}), {real_of(params, "eps")},
                            tape.read("norm_out_weight"), tape.read("norm_out_bias"));
  const Picks pairs{{0, grid[0]}, {1, grid[1]}, {2, grid[2]}, 3};
  const Array x = tape.read("x", pairs);
  const Array gate = linear(tape, norm_in(tape, params, x), tape.read("g_out_weight"), tape.read("g_out_bias"));
  const Array update = sigmoid_gate(tape, gate, linear(tape, t, tape.read("p_out_weight"), tape.read("p_out_bias")));
  const Array y = scale(tape, update, tape.read("dropout_scale", pairs));
  return flag_of(params, "residual") ? add(tape, x, y) : y;
}

OpDescription::Cases cases() {
  const Factor views{"",
                     "",
                     {"", {{"x", padded()}, {"mask", padded()}, {"p_in_weight", padded()}}},
                     {"",
                      {{"x", unaligned()},
                       {"mask", unaligned()},
                       {"g_in_weight", unaligned()},
                       {"p_out_weight", reversed()},
                       {"norm_in_weight", shifted()}}},
                     {"", {{"x", ordered({0, 2, 1, 3})}, {"mask", ordered({0, 2, 1})}, {"g_out_weight", reversed()}}}};
  const Factor dropouts{"",
                        "",
                        {"has_dropout_scale=true", {{"dropout_scale", broadcast({1})}}},
                        {"has_dropout_scale=true", {{"dropout_scale", broadcast({2, 3})}}},
                        "has_dropout_scale=true"};
  const auto family = [&](std::size_t count, const Factor& modes, const Factor& shapes) {
    return mix_cases(
        count, {shapes,
                modes,
                {"direction=outgoing", "direction=incoming", "direction=both"},
                views,
                masks(),
                dropouts,
                weight_dtypes(),
                on_or_off("residual"),
                {"", "has_p_in_bias=true has_g_in_bias=true has_p_out_bias=true has_g_out_bias=true",
                 "has_g_in_bias=true has_p_out_bias=true"},
                {"", "has_norm_in_bias=false has_norm_out_weight=false eps=0.01",
                 "has_norm_in_weight=false has_norm_in_bias=false has_norm_out_weight=false has_norm_out_bias=false"}});
  };
  std::vector<OpCase> small =
      family(14, half_modes(), {"L=1 B=3", "L=17 B=2", "L=40", "L=64", "L=65", "L=130", "L=33 B=2 C=64"});
  append(small,
         family(18, all_modes(),
                {"L=29 C=8", "L=67 C=24 hidden=48", "L=16 B=3 C=72 hidden=24", "L=37 C=128", "L=24 C=128 hidden=256",
                 "L=19 B=2 C=136", "L=33 C=256", "L=21 C=384 hidden=128", "L=9 C=1024"}));
  append(
      small,
      listed_cases({"L=0", "B=0 L=5 dtype=f32", "L=21 eps=0 has_mask=false", "L=21 eps=0 has_mask=false dtype=f32",
                    "L=150 C=72 hidden=104 residual=true has_g_in_bias=true has_p_out_bias=true has_dropout_scale=true",
                    "L=35 B=2 C=104 hidden=40 dtype=f16 direction=incoming",
                    "L=18 C=16 hidden=72 has_p_in_bias=true has_g_out_bias=true"}));
  std::vector<OpCase> large =
      large_cases("L=385 direction=incoming residual=true", "L=4096", "L=4100 direction=incoming");
  // With this many rows, the kernels read plain weights unpacked.
  append(large, listed_cases({"L=256 C=72 hidden=40 dtype=f16 direction=both",
                              "L=130 B=4 C=24 hidden=104 backend=portable",
                              {"L=256 C=64", {{"p_out_weight", padded()}}}}));
  const std::string biased = " has_p_in_bias=true has_g_in_bias=true";
  large.push_back(
      {.params = CasePart("L=1500 C=32 dtype=f16" + biased, {}).part.params, .inputs = Inputs::large_biases});
  return {.small = small,
          .large = large,
          .long_sums = {"L=300 C=16" + biased, "L=280 C=8 direction=incoming backend=portable" + biased}};
}

}  // namespace

OpDescription describe() {
  ParamSpec hidden = channel_count("hidden", "Channels of a and of b", 128);
  hidden.same_as = "C";
  return {
      .name = "triangle_multiply",
      .summary = "The triangle multiplicative update: gated projections a and b, their contraction, and a gated output",
      .statics = with_common_statics(
          {channel_count("C", "Channels", 128), hidden,
           choice_param("direction",
                        "outgoing sums a_ik b_jk and incoming a_ki b_kj; both gives each half of the channels",
                        {"outgoing", "incoming", "both"}),
           residual_param(), eps_param(), usually_given("mask"), usually_given("norm_in_weight"),
           usually_given("norm_in_bias"), usually_given("norm_out_weight"), usually_given("norm_out_bias")}),
      .sizes = {plain_size("B", "Batch"), contracted_token_size("Tokens")},
      .tensors = tensors,
      .flops = flops,
      .maths = maths,
      .is_module = true,
      .cases = cases};
}

}  // namespace warpkiln::detail::triangle_multiply_op
