#include <limits>

#include "ops/described_ops.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/layers/params.hpp"
#include "ops/msa/sequence_size.hpp"
#include "ops/reference/bias_average.hpp"
#include "ops/reference/layers.hpp"

namespace warpkiln::detail::pair_weighted_averaging_op {
namespace {

using namespace reference;

std::vector<TensorSpec> tensors(const Params& /*statics*/) {
  const Strings alignment{"B", "S", "L", "C"};
  const Strings by_head{"B", "H", "L", "S", "D"};
  return {stream(activation("m", "The alignment", alignment)),
          stream(activation("z", "The pairs", {"B", "L", "L", "Cz"})),
          weights("w_v", "Makes the values", {"H*D", "C"}),
          weights("w_g", "Makes the gate", {"H*D", "C"}),
          weights("w_z", "Makes the logits", {"H", "Cz"}),
          weights("w_o", "The output's weights", {"C", "H*D"}),
          token_mask("Of the logits; its last axis is the key", {"B", "L", "L"}),
          gain("m_norm_weight", "Of the norm of m", {"C"}),
          bias("m_norm_bias", "Of the norm of m", {"C"}),
          gain("z_norm_weight", "Of the norm of z", {"Cz"}),
          bias("z_norm_bias", "Of the norm of z", {"Cz"}),
          output("y", "The output", alignment),
          for_backward("values", "the values, by head", by_head),
          for_backward("averages", "their averages, before the gate", by_head)};
}

double flops(const Params& params) {
  const double tokens = amount(params, "L");
  return 2 * amount(params, "B") * tokens * amount(params, "H") *
         (amount(params, "S") * amount(params, "D") * (3 * amount(params, "C") + tokens) +
          tokens * amount(params, "Cz"));
}

Array norm(Tape& tape, const Params& params, const std::string& name, const Array& x) {
  return normalise(tape, x, {real_of(params, "eps")}, tape.read(name + "_norm_weight"), tape.read(name + "_norm_bias"));
}

/// [B, S, L, H, D]
Array values_of(Tape& tape, const Params& params, const Indices& batch, const Indices& sequences) {
  const Array keys = norm(tape, params, "m", tape.read("m", {{0, batch}, {1, sequences}, 2, 3}));
  return linear(tape, keys, tape.read("w_v"))
      .reshaped({std::ssize(batch), std::ssize(sequences), integer_of(params, "L"), integer_of(params, "H"),
                 integer_of(params, "D")});
}

/// [B, H, S, L, D], on a grid of the alignment.
Array averages_of(Tape& tape, const Params& params, const Grid& grid) {
  const Array pairs = norm(tape, params, "z", tape.read("z", {{0, grid[0]}, {1, grid[2]}, 2, 3}));
  const Array logits =
      penalise(tape, linear(tape, pairs, tape.read("w_z")), tape.read("mask", {{0, grid[0]}, {1, grid[2]}, 2}),
               real_of(params, "inf"), std::numeric_limits<double>::lowest());
  const Array values = values_of(tape, params, grid[0], grid[1]);
  return bias_average(tape, tape.select(logits, {0, 3, 1, 2}), tape.select(values, {0, 3, 1, 2, 4}));
}

Array maths(Tape& tape, const Params& params, const std::string& result, const Grid& grid) {
  if (result == "values")
    return tape.select(values_of(tape, params, grid[0], grid[3]), {0, {3, grid[1]}, {2, grid[2]}, 1, 4});
  if (result == "averages")
    return tape.select(averages_of(tape, params, {grid[0], grid[3], grid[2]}), {0, {1, grid[1]}, 3, 2, 4});

  const Array averages = averages_of(tape, params, grid);
  const Array m = tape.read("m", {{0, grid[0]}, {1, grid[1]}, {2, grid[2]}, 3});
  const Array gate = linear(tape, norm(tape, params, "m", m), tape.read("w_g"));
  const Array gated = sigmoid_gate(tape, gate, tape.select(averages, {0, 2, 3, 1, 4}).reshaped(gate.shape()));
  const Array y = linear(tape, gated, tape.read("w_o"));
  return flag_of(params, "residual") ? add(tape, m, y) : y;
}

OpDescription::Cases cases() {
  const Factor views{
      "",
      {"", {{"mask", broadcast({1})}}},
      {"", {{"m", padded()}, {"z", padded()}, {"mask", padded()}, {"w_v", padded()}}},
      {"", {{"z", unaligned()}, {"mask", unaligned()}, {"w_g", unaligned()}, {"m_norm_weight", shifted()}}},
      {"", {{"m", ordered({0, 2, 1, 3})}, {"z", ordered({0, 2, 1, 3})}, {"w_z", reversed()}, {"w_o", reversed()}}}};
  const auto family = [&](std::size_t count, const Factor& modes, const Factor& shapes) {
    return mix_cases(count,
                     {shapes,
                      modes,
                      views,
                      masks(),
                      weight_dtypes(),
                      on_or_off("residual"),
                      {"", "has_m_norm_bias=false has_z_norm_weight=false eps=0.01 inf=2",
                       "has_m_norm_weight=false has_m_norm_bias=false has_z_norm_weight=false has_z_norm_bias=false"}});
  };
  std::vector<OpCase> small = family(10, half_modes(),
                                     {"S=1 L=1 B=3", "S=70 L=17 B=2", "S=9 L=200", "S=33 L=65 D=8", "S=300 L=40",
                                      "S=21 L=37 C=24 H=3 D=24", "S=13 L=29 C=128 H=4 D=48"});
  append(small, family(12, all_modes(),
                       {"S=19 L=29 C=8 Cz=8 H=1 D=8", "S=67 L=21 B=2 C=72 Cz=24 H=5 D=40", "S=7 L=133 C=256",
                        "S=10 L=9 B=2 C=1024 Cz=512 H=8 D=128", "S=130 L=24", "S=5 L=19 H=128 D=8"}));
  append(small, listed_cases({"S=500 L=70 residual=true", "S=40 L=33 H=5", "S=21 L=13 eps=0", "S=5 L=0",
                              "B=0 S=3 L=5 dtype=f32", "S=0 L=9", "S=0 L=3 backend=portable"}));
  // Training, with the gate fused in both directions, in one, and in neither.
  append(small, listed_cases({"S=70 L=37 B=2 residual=true has_values=true has_averages=true",
                              "S=33 L=65 D=8 dtype=f16 backend=portable has_values=true has_averages=true",
                              "S=13 L=29 C=128 H=4 D=48 has_values=true has_averages=true",
                              "S=19 L=24 dtype=f32 has_values=true has_averages=true",
                              "S=0 L=9 has_values=true has_averages=true", "S=11 L=13 dtype=f32 has_values=true"}));
  std::vector<OpCase> large = large_cases("S=1024 L=385 residual=true", "S=8190 L=300", "B=2 S=8200 L=513");
  append(large, listed_cases({"S=2001 L=270 dtype=f32 residual=true"}));
  return {small, large};
}

}  // namespace

OpDescription describe() {
  return {.name = "pair_weighted_averaging",
          .summary = "An update of an alignment: gated averages over its tokens, with weights that come from the pairs",
          .statics = with_common_statics(
              {channel_count("C", "Channels of m", 64), channel_count("Cz", "Channels of z", 128), heads_param(8),
               head_size_param(32), flag("residual", "Add m to the result"), eps_param(), inf_param(),
               usually_given("mask"), usually_given("m_norm_weight"), usually_given("m_norm_bias"),
               usually_given("z_norm_weight"), usually_given("z_norm_bias")}),
          .sizes = {plain_size("B", "Batch"), sequence_size("S", "Sequences"), token_size("L", "Tokens", 384)},
          .tensors = tensors,
          .check = check_all_heads_fit,
          .flops = flops,
          .maths = maths,
          .is_module = true,
          .cases = cases};
}

}  // namespace warpkiln::detail::pair_weighted_averaging_op
