#include <algorithm>

#include "ops/described_ops.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/layers/params.hpp"
#include "ops/msa/mean_convention.hpp"
#include "ops/msa/sequence_size.hpp"
#include "ops/reference/layers.hpp"

namespace warpkiln::detail::outer_product_mean_op {
namespace {

using namespace reference;

std::vector<TensorSpec> tensors(const Params& /*statics*/) {
  return {stream(activation("m", "The alignment", {"B", "S", "L", "C"})),
          weights("w_a", "Projects onto a", {"hidden", "C"}),
          weights("w_b", "Projects onto b", {"hidden", "C"}),
          weights("w_o", "Projects the outer product, in which b's channel is the faster", {"Cz", "hidden*hidden"}),
          token_mask("Multiplies a and b", {"B", "S", "L"}),
          gain("norm_weight", "Of the norm of m", {"C"}),
          bias("norm_bias", "Of the norm of m", {"C"}),
          bias("b_a", "Goes with w_a", {"hidden"}),
          bias("b_b", "Goes with w_b", {"hidden"}),
          bias("b_o", "Goes with w_o", {"Cz"}),
          output("y", "The update of the pairs", {"B", "L", "L", "Cz"}),
          for_backward("means", "the mean outer products", {"B", "L", "L", "hidden*hidden"})};
}

double flops(const Params& params) {
  const double sequences = amount(params, "S");
  const double features = amount(params, "L") * amount(params, "hidden");
  return 2 * amount(params, "B") * features *
         (2 * sequences * amount(params, "C") + features * (sequences + amount(params, "Cz")));
}

/// [tokens * hidden, S], of one batch entry.
Array side(Tape& tape, const Params& params, const std::string& name, std::int64_t entry, const Indices& tokens) {
  Picks picks{{0, {entry}}, {2, tokens}, 1};
  const Array mask = tape.read("mask", picks);
  picks.emplace_back(3);
  const Array normed = normalise(tape, tape.read("m", picks), {real_of(params, "eps")}, tape.read("norm_weight"),
                                 tape.read("norm_bias"));
  const Array projected = linear(tape, normed, tape.read("w_" + name), tape.read("b_" + name));
  return tape.select(scale(tape, projected, mask), {1, 3, 2})
      .reshaped({std::ssize(tokens) * integer_of(params, "hidden"), integer_of(params, "S")});
}

/// [B, I, J]
Array reciprocal_counts(Tape& tape, const Params& params, const Grid& grid) {
  const auto mask = [&](const Indices& tokens) {
    if (flag_of(params, "has_mask")) return tape.read("mask", {{0, grid[0]}, {2, tokens}, 1});
    Array ones({std::ssize(grid[0]), std::ssize(tokens), integer_of(params, "S")});
    std::fill_n(ones.values(), ones.size(), 1.0);
    return ones;
  };
  const Array counts = batched_product(tape, mask(grid[1]), mask(grid[2]));
  const MeanConvention convention = MeanConvention::of(params);
  Array reciprocals(counts.shape());
  std::transform(counts.values(), counts.values() + counts.size(), reciprocals.values(),
                 [&](double count) { return 1 / std::max(count + convention.addend, convention.least); });
  return reciprocals;
}

Array maths(Tape& tape, const Params& params, const std::string& result, const Grid& grid) {
  const std::int64_t hidden = integer_of(params, "hidden");
  const Array reciprocals = reciprocal_counts(tape, params, grid);
  const Indices& pairs = reciprocals.shape();
  std::vector<Array> products;  // Unlike a batched product, `linear` shares one matrix out among threads.
  for (const std::int64_t entry : grid[0]) {
    products.push_back(linear(tape, side(tape, params, "a", entry, grid[1]), side(tape, params, "b", entry, grid[2])));
  }
  const Array product = concatenate(tape, products);
  const Array outer = tape.select(product.reshaped({pairs[0], pairs[1], hidden, pairs[2], hidden}), {0, 1, 3, 2, 4})
                          .reshaped({pairs[0], pairs[1], pairs[2], hidden * hidden});
  if (result == "means") return scale(tape, outer, reciprocals);
  const auto project = [&](const Array& x) { return linear(tape, x, tape.read("w_o"), tape.read("b_o")); };
  return MeanConvention::of(params).divides_bias ? scale(tape, project(outer), reciprocals)
                                                 : project(scale(tape, outer, reciprocals));
}

OpDescription::Cases cases() {
  const Factor views{
      "",
      "",
      {"", {{"m", padded()}, {"mask", padded()}, {"w_a", padded()}}},
      {"", {{"m", unaligned()}, {"mask", unaligned()}, {"w_o", unaligned()}, {"w_b", reversed()}, {"b_o", shifted()}}},
      {"", {{"m", ordered({0, 2, 1, 3})}, {"mask", ordered({0, 2, 1})}, {"w_o", reversed()}}}};
  const auto family = [&](std::size_t count, const Factor& modes, const Factor& shapes) {
    return mix_cases(count, {shapes,
                             modes,
                             {"convention=boltz", "convention=openfold"},
                             views,
                             masks(),
                             on_or_off("has_means"),
                             weight_dtypes(),
                             {"", "has_b_a=true has_b_b=true", "has_b_b=true has_b_o=false"},
                             {"", "has_norm_bias=false eps=0.01", "has_norm_weight=false has_norm_bias=false"}});
  };
  std::vector<OpCase> small =
      family(8, half_modes(), {"S=1 L=1 B=3", "S=70 L=17 B=2", "S=200 L=40", "S=33 L=65", "S=1030 L=12"});
  append(small, family(12, all_modes(),
                       {"S=19 L=29 C=8 hidden=8 Cz=8", "S=67 L=21 B=2 C=24 hidden=24 Cz=72", "S=130 L=9 C=256 Cz=256",
                        "S=40 L=7 B=2 C=1024 hidden=40 Cz=24", "S=300 L=133 hidden=16 Cz=64", "S=9 L=5 hidden=128"}));
  append(small,
         listed_cases({"S=21 L=13 eps=0", "S=5 L=0", "B=0 S=3 L=5 dtype=f32", "S=0 L=9", "S=0 L=3 backend=portable"}));
  return {.small = small,
          .large = large_cases("S=1024 L=385", "S=100 L=1501 convention=openfold", "B=2 S=20 L=1030"),
          .long_sums = {"S=4096 L=12 has_b_a=true has_b_b=true"}};
}

}  // namespace

OpDescription describe() {
  ParamSpec hidden = channel_count("hidden", "Channels of a and of b", 32);
  hidden.max = 128;
  return {
      .name = "outer_product_mean",
      .summary = "An update of the pairs from an alignment: the mean over its sequences of outer products",
      .statics = with_common_statics(
          {channel_count("C", "Channels of m", 64), hidden, channel_count("Cz", "Channels of the pairs", 128),
           choice_param("convention",
                        "Of n sequences, boltz is w_o (sum / max(n, 1)) + b_o; openfold (w_o sum + b_o) / (n + 0.001)",
                        {"boltz", "openfold"}),
           eps_param(), usually_given("mask"), usually_given("norm_weight"), usually_given("norm_bias"),
           usually_given("b_o")}),
      .sizes = {plain_size("B", "Batch"), sequence_size("S", "Sequences"), token_size("L", "Tokens", 384)},
      .tensors = tensors,
      .flops = flops,
      .maths = maths,
      .is_module = true,
      .sampled_rows = 512,
      .cases = cases};
}

}  // namespace warpkiln::detail::outer_product_mean_op
