#include "ops/message/mpnn.hpp"

#include "base/fail.hpp"
#include "ops/common/params.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/message/indices.hpp"
#include "ops/reference/gather.hpp"
#include "ops/reference/gelu.hpp"
#include "ops/reference/layers.hpp"

namespace warpkiln::detail {
namespace {

using namespace reference;

std::vector<TensorSpec> with_common_tensors(const std::vector<TensorSpec>& own) {
  std::vector<TensorSpec> all{
      activation("e", "The edges", {"B", "L", "K", "C"}),
      activation("q", "What a residue adds to its own edges", {"B", "L", "C"}),
      activation("r", "What a residue adds to the edges that name it", {"B", "L", "C"}),
      index_tensor("index", "Each edge's neighbour; one out of range adds nothing", {"B", "L", "K"}),
      weights("w_e", "The first layer's weights for e", {"C", "C"}),
      weights("w_2", "The second layer's weights", {"C", "C"}),
      bias("b_2", "The second layer's bias", {"C"})};
  all.insert(all.end(), own.begin(), own.end());
  return all;
}

std::vector<TensorSpec> message_tensors(const Params& /*statics*/) {
  return with_common_tensors(
      {token_mask("Multiplies each edge's message", {"B", "L", "K"}), output("y", "The output", {"B", "L", "C"})});
}

std::vector<TensorSpec> edge_update_tensors(const Params& /*statics*/) {
  TensorSpec dropout = optional(activation("dropout_scale", "Multiplies the update", {"B", "L", "K", "C"}));
  dropout.fill = TensorSpec::Fill::dropout;
  dropout.differentiable = false;
  return with_common_tensors(
      {weights("w_3", "The third layer's weights", {"C", "C"}), bias("b_3", "The third layer's bias", {"C"}),
       gain("norm_weight", "Of the layer norm", {"C"}), bias("norm_bias", "Of the layer norm", {"C"}), dropout,
       output("y", "The output", {"B", "L", "K", "C"})});
}

template <int kLayers>
double flops(const Params& params) {
  const double width = amount(params, "C");
  return 2 * kLayers * amount(params, "B") * amount(params, "L") * amount(params, "K") * width * width;
}

Picks edge_picks(const Grid& edges) { return {{0, edges[0]}, {1, edges[1]}, {2, edges[2]}}; }

Array read_edges(Tape& tape, const std::string& name, const Grid& edges) {
  Picks picks = edge_picks(edges);
  picks.emplace_back(3);
  return tape.read(name, picks);
}

/// gelu(w_2 gelu(q + w_e e + r[index]) + b_2).
Array two_layers(Tape& tape, const Array& e, const Grid& edges) {
  const Array q = tape.read("q", {{0, edges[0]}, {1, edges[1]}, 2});
  const Array own = tape.select(q.reshaped({q.shape()[0], q.shape()[1], 1, q.columns()}),
                                {0, 1, {2, Indices(edges[2].size(), 0)}, 3});
  const Array named = gather_rows(tape, tape.read("r", {{0, edges[0]}, 1, 2}), tape.read("index", edge_picks(edges)));
  const Array p = add(tape, add(tape, own, named), linear(tape, e, tape.read("w_e")));
  return gelu(tape, linear(tape, gelu(tape, p), tape.read("w_2"), tape.read("b_2")));
}

Array message_maths(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  const Grid edges{grid[0], grid[1], run_of(integer_of(params, "K"))};
  const Array messages = two_layers(tape, read_edges(tape, "e", edges), edges);
  const Array mask = tape.read("mask", edge_picks(edges));
  return sum_neighbours(tape, mask ? scale(tape, messages, mask.with_last_axis()) : messages, real_of(params, "scale"));
}

Array edge_update_maths(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  const Array e = read_edges(tape, "e", grid);
  const Array update = linear(tape, two_layers(tape, e, grid), tape.read("w_3"), tape.read("b_3"));
  const Array sum = add(tape, e, scale(tape, update, read_edges(tape, "dropout_scale", grid)));
  return normalise(tape, sum, {real_of(params, "eps")}, tape.read("norm_weight"), tape.read("norm_bias"));
}

SizeValues example_index(const Params& params) {
  const std::int64_t residues = integer_of(params, "L");
  return scattered_indices(integer_of(params, "B") * residues * integer_of(params, "K"), residues);
}

void check_scale(const Params& statics) {
  if (real_of(statics, "scale") == 0) reject("scale is 0, but it divides the sum; use scale=1 for a plain sum");
}

OpDescription::Cases cases_with(const Factor& options, const Factor& more_options) {
  const Factor views{"",
                     "",
                     {"", {{"q", padded()}, {"r", padded()}, {"w_e", padded()}, {"index", padded()}}},
                     {"", {{"e", unaligned()}, {"w_2", unaligned()}, {"b_2", shifted()}, {"mask", unaligned()}}},
                     {"", {{"dropout_scale", reversed()}, {"index", reversed()}, {"w_e", reversed()}}}};
  const auto family = [&](std::size_t count, const Factor& modes, const Factor& shapes) {
    return mix_cases(count, {shapes, modes, views, weight_dtypes(), {"", "index_dtype=i32"}, options, more_options});
  };
  std::vector<OpCase> small =
      family(4, half_modes(), {"B=1 L=385 K=48", "B=3 L=67 K=30", "B=2 L=1100 K=5", "B=2 L=40 K=32"});
  append(small, family(9, all_modes(),
                       {"B=1 L=1 K=1 C=32", "B=2 L=33 K=17 C=8", "B=3 L=21 K=48 C=24", "B=1 L=130 K=70 C=64",
                        "B=2 L=1100 K=3 C=40"}));
  append(small, listed_cases({"B=2 L=600 K=18 dtype=f32", "B=2 L=19 K=33 C=72", "B=1 L=0", "B=2 L=5 K=0"}));
  return {small, large_cases("B=1 L=4099 K=48", "B=16 L=2000 K=32", "B=128 L=2750 K=48")};
}

OpDescription::Cases message_cases() { return cases_with(masks(), {"", "has_b_2=false scale=1"}); }

OpDescription::Cases edge_update_cases() {
  return cases_with(on_or_off("has_dropout_scale"), {"", "has_b_2=false has_norm_bias=false eps=0.01",
                                                     "has_b_3=false has_norm_weight=false has_norm_bias=false"});
}

std::vector<ParamSpec> statics_with(const std::vector<ParamSpec>& own) {
  ParamSpec width = channel_count("C", "Channels", 128);
  width.max = 128;
  std::vector<ParamSpec> all = matrix_params();
  all.insert(all.end(), {index_dtype_param(), width, usually_given("b_2")});
  all.insert(all.end(), own.begin(), own.end());
  return all;
}

std::vector<SizeSpec> sizes() {
  return {plain_size("B", "Batch"), plain_size("L", "Residues", 4096), plain_size("K", "Neighbours", 48)};
}

}  // namespace

OpDescription describe_mpnn_message() {
  const ParamSpec divisor{.name = "scale", .kind = ParamSpec::Kind::real, .doc = "Divides the sum", .fallback = 30.0};
  return {.name = "mpnn_message",
          .summary = "y = the sum over neighbours of mask gelu(w_2 gelu(q + w_e e + r[index]) + b_2) / scale",
          .statics = statics_with({mask_dtype_param(), divisor, usually_given("mask")}),
          .sizes = sizes(),
          .tensors = message_tensors,
          .check = check_scale,
          .flops = flops<2>,
          .maths = message_maths,
          .is_module = true,
          .sampled_rows = 128,
          .cases = message_cases,
          .example_index = example_index};
}

OpDescription describe_mpnn_edge_update() {
  return {.name = "mpnn_edge_update",
          .summary = "y = the layer norm of e + w_3 gelu(w_2 gelu(q + w_e e + r[index]) + b_2) + b_3",
          .statics = statics_with(
              {eps_param(), usually_given("b_3"), usually_given("norm_weight"), usually_given("norm_bias")}),
          .sizes = sizes(),
          .tensors = edge_update_tensors,
          .flops = flops<3>,
          .maths = edge_update_maths,
          .is_module = true,
          .cases = edge_update_cases,
          .example_index = example_index};
}

}  // namespace warpkiln::detail
