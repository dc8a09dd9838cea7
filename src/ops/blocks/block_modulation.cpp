#include <cmath>

#include "ops/blocks/operand_modes.hpp"
#include "ops/described_ops.hpp"
#include "ops/diffusion/samples.hpp"
#include "ops/layers/params.hpp"
#include "ops/reference/layers.hpp"

namespace warpkiln::detail::block_modulation_op {
namespace {

using namespace reference;

std::vector<TensorSpec> tensors(const Params& statics) {
  std::vector all{in_dtype(shared_by_samples(activation("cond", "The conditioning", {}), "Cc"), f32),
                  weights("w_scale", "Make the scales", {"layers", "norms", "C", "Cc"}),
                  weights("w_shift", "Make the shifts", {"layers", "norms", "C", "Cc"}),
                  weights("w_gate", "Make the gates", {"layers", "2", "C", "Cc"}),
                  bias("b_scale", "Of the scales", {"layers", "norms", "C"}),
                  bias("b_gate", "Of the gates", {"layers", "2", "C"}),
                  gain("cond_norm_weight", "Of each norm's own norm of cond", {"layers", "norms", "Cc"})};
  std::ranges::move(modulation_tensors(statics, Role::out, "norms"), std::back_inserter(all));
  return all;
}

double flops(const Params& params) {
  return 2 * amount(params, "B") * amount(params, "U") * amount(params, "layers") * (2 * amount(params, "norms") + 2) *
         amount(params, "C") * amount(params, "Cc");
}

/// A shift is at most the length of its row of weights times that of the normed cond. That bound is stored as 2^15.
double range_of(Tape& tape, const Params& params, std::int64_t layer) {
  const Array matrices = tape.read("w_shift", {{0, {layer}}, 1, 2, 3});
  const Array gains = tape.read("cond_norm_weight", {{0, {layer}}, 1, 2});
  const std::int64_t depth = matrices.columns();
  double longest = 0x1p-40;
  for (std::int64_t row = 0; row < matrices.rows(); ++row) {
    double squares = 0;
    for (std::int64_t column = 0; column < depth; ++column) {
      const double gain = gains ? gains.values()[row / integer_of(params, "C") * depth + column] : 1;
      squares += std::pow(gain * matrices.values()[row * depth + column], 2);
    }
    longest = std::max(longest, std::sqrt(squares));
  }
  return longest * std::sqrt(static_cast<double>(depth)) / 0x1p15;
}

Array one_part(Tape& tape, const Params& params, const std::string& result, const Array& cond, std::int64_t layer,
               std::int64_t part) {
  const auto vector = [&](const std::string& name) { return tape.read(name, {{0, {layer}}, {1, {part}}, 2}); };
  const auto matrix = [&](const std::string& name) { return tape.read(name, {{0, {layer}}, {1, {part}}, 2, 3}); };
  const Array normed = normalise(tape, cond, {real_of(params, "eps")}, vector("cond_norm_weight"));
  const Array y = result == "gates"    ? linear(tape, cond, matrix("w_gate"), vector("b_gate"))
                  : result == "scales" ? linear(tape, normed, matrix("w_scale"), vector("b_scale"))
                                       : linear(tape, normed, matrix("w_shift"));
  const double range = result == "shifts" ? range_of(tape, params, layer) : 0;
  for (double& value : std::span(y.values(), static_cast<std::size_t>(y.size())))
    value = range > 0 ? value / range : 1 / (1 + std::exp(-value));
  return y.reshaped({1, y.rows(), y.columns()});
}

Array maths(Tape& tape, const Params& params, const std::string& result, const Grid& grid) {
  if (result == "ranges") {
    Array ranges({std::ssize(grid[0]), 1});
    std::ranges::transform(grid[0], ranges.values(), [&](std::int64_t layer) { return range_of(tape, params, layer); });
    return ranges;
  }
  const Array cond = tape.read("cond", own_rows(grid));
  std::vector<Array> parts;
  for (const std::int64_t layer : grid[2]) {
    for (const std::int64_t part : grid[3]) parts.push_back(one_part(tape, params, result, cond, layer, part));
  }
  return tape.select(concatenate(tape, parts), {1, 0, 2});
}

OpDescription::Cases cases() {
  const Factor views{"", "", {"", {{"cond", unaligned()}, {"w_scale", padded()}, {"w_gate", reversed()}}}};
  std::vector<OpCase> small = mix_cases(
      16, {{"C=128 Cc=128 layers=3 norms=3", "C=8 Cc=24 layers=1", "C=72 Cc=520 layers=2", "C=768 Cc=384 layers=2"},
           operand_modes(),
           {"U=1", "U=385", "B=3 U=43"},
           views,
           {"", "weight_dtype=bf16", "weight_dtype=f16 eps=0.01"},
           {"", "has_b_scale=false has_b_gate=false has_cond_norm_weight=false"}});
  append(small, listed_cases({"U=0 layers=2"}));
  return {.small = small,
          .large = listed_cases({"U=384 Cc=768", "U=8001 C=128 Cc=128 layers=3 backend=portable"}),
          .typical = {"layers=2"}};
}

}  // namespace

OpDescription describe() {
  ParamSpec norms =
      count_param("norms", "In each layer: the queries', the keys' if they have one, and the transition's", 2, 3);
  norms.min = 2;
  SizeSpec rows = *find_named(sample_sizes(), "U");
  return {.name = "block_modulation",
          .summary = "The scales, shifts and gates that a conditioning gives to every block of a stack",
          .statics = with_stack_statics({channel_count("Cc", "Channels of cond", 384), norms, usually_given("b_scale"),
                                         usually_given("b_gate"), usually_given("cond_norm_weight")},
                                        24, 768),
          .sizes = {plain_size("B", "Batch"), rows},
          .tensors = tensors,
          .flops = flops,
          .maths = maths,
          .cases = cases};
}

}  // namespace warpkiln::detail::block_modulation_op
