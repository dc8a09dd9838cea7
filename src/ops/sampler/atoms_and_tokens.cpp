// The two ops that carry activations between atoms and the tokens that they belong to.
#include "ops/described_ops.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/diffusion/samples.hpp"
#include "ops/edges/indices.hpp"
#include "ops/layers/index_watch.hpp"
#include "ops/layers/params.hpp"
#include "ops/layers/views.hpp"
#include "ops/reference/gather.hpp"
#include "ops/reference/layers.hpp"

namespace warpkiln::detail {
namespace {
namespace atoms_and_tokens {

using namespace reference;

TensorSpec rows_in_f32(TensorSpec spec) { return with_row_axis(in_dtype(std::move(spec), f32), 0); }

TensorSpec token_index() {
  return with_row_axis(index_tensor("token", "The token of each atom; -1 for none", {"B", "A"}), 0);
}

std::int64_t batch_of(const Params& params, std::int64_t sample) {
  return sample / (integer_of(params, "S") / integer_of(params, "B"));
}

Array pooled(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  const Array y = tape.read("base", shared_rows(params, grid));
  double* row = y.values();
  for (const std::int64_t sample : grid[0]) {
    const Array tokens = tape.read("token", {{0, {batch_of(params, sample)}}, 1});
    for (const std::int64_t token : grid[1]) {
      Indices atoms;
      for (std::int64_t atom = 0; atom < tokens.size(); ++atom) {
        if (tokens.values()[atom] == static_cast<double>(token)) atoms.push_back(atom);
      }
      const Array x = tape.read("x", {{0, {sample}}, {1, atoms}, 2});
      for (std::int64_t at = 0; at < x.size(); ++at)
        row[at % y.columns()] += std::max(x.values()[at], 0.0) / static_cast<double>(atoms.size());
      row += y.columns();
    }
  }
  return y;
}

Array spread(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  Picks atoms = shared_rows(params, grid);
  atoms.pop_back();
  return add(tape, tape.read("base", own_rows(grid)),
             gather_rows(tape, tape.read("x", {{0, grid[0]}, 1, 2}), tape.read("token", atoms)));
}

/// Runs of atoms as molecules have them, a few strays, and padding at the end.
SizeValues example_index(const Params& params) {
  const std::int64_t atoms = integer_of(params, "A");
  const std::int64_t tokens = integer_of(params, "U");
  SizeValues index = scattered_indices(integer_of(params, "B") * atoms, tokens);
  for (std::int64_t at = 0; at < std::ssize(index); ++at) {
    const std::int64_t token = at % atoms * (tokens + 1) / atoms;
    if (at % 1009 != 5) index[static_cast<std::size_t>(at)] = token < tokens ? token : -1;
  }
  return index;
}

OpDescription::Cases cases() {
  const Factor views{"", {"", {{"x", unaligned()}, {"base", reversed()}, {"token", reversed()}}}};
  std::vector<OpCase> small = mix_cases(8, {{"C=8", "C=128", "C=776"},
                                            {"S=1 A=1 U=1", "S=5 A=417 U=50", "S=6 B=2 A=100 U=130"},
                                            views,
                                            {"", "index_dtype=i32"}});
  append(small, listed_cases({"A=0 U=3", "S=0"}));
  return {small, listed_cases({"", "S=9 A=240000 U=30000 C=1024"})};
}

OpDescription describe(std::string name, std::string summary, std::int64_t width,
                       std::vector<TensorSpec> (*tensors)(const Params&), OpDescription::Maths maths) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .statics = {index_dtype_param(), channel_count("C", "Channels", width)},
          .sizes = {plain_size("S", "B times the samples of each", 5), plain_size("B", "Batch"),
                    plain_size("A", "Atoms", 3072), plain_size("U", "Tokens", 384)},
          .tensors = tensors,
          .size_rules = [](const OpScope& scope) { return std::vector{whole_samples(scope, "x", "token")}; },
          .flops = [](const Params& params) { return amount(params, "S") * amount(params, "A") * amount(params, "C"); },
          .maths = maths,
          .cases = cases,
          .example_index = example_index};
}

void launch(PlanBuilder& builder, const std::string& kernel, const std::string& rows) {
  const View token = builder.tensor("token");
  builder.launch(kernel, {{"INDEX_T", token.dtype()}, {"C", builder.statics().at("C")}},
                 {{"y", builder.address("y")},
                  {"x", readable(builder, "x", builder.variant("aligned")).address},
                  {"base", readable(builder, "base", builder.variant("aligned")).address},
                  {"token", token.address},
                  {"batch_stride", token.strides[0]},
                  {"atom_stride", token.strides[1]},
                  {"atoms", builder.size("A")},
                  {"length", builder.size("U")},
                  {"samples", builder.size("S") / max(builder.size("B"), 1)},
                  {"rows", builder.size("S") * builder.size(rows)}});
  watch_indices(builder, {{"token", builder.size("U")}});
}

Planner planner(const std::string& kernel, void (*build)(PlanBuilder&)) {
  return {{kernel, "copy_strided", "watch_indices"},
          {{"aligned",
            [](const OpScope& scope) {
              return all_contiguous(scope, {"x", "base"});
            }}},
          [](const OpScope& scope) {
            return inference_requirements(scope, scope.size("S") * max(scope.size("A"), scope.size("U")));
          },
          build};
}

}  // namespace atoms_and_tokens
}  // namespace

OpDescription atoms_to_tokens_op::describe() {
  using atoms_and_tokens::rows_in_f32;
  return atoms_and_tokens::describe(
      "atoms_to_tokens", "y = base + the mean of relu(x) over each token's atoms", 768,
      [](const Params& /*statics*/) {
        return std::vector{rows_in_f32(activation("x", "Of the atoms", {"S", "A", "C"})),
                           atoms_and_tokens::token_index(),
                           rows_in_f32(activation("base", "Of the tokens", {"B", "U", "C"})),
                           rows_in_f32(output("y", "The output", {"S", "U", "C"}))};
      },
      atoms_and_tokens::pooled);
}

OpDescription tokens_to_atoms_op::describe() {
  using atoms_and_tokens::rows_in_f32;
  return atoms_and_tokens::describe(
      "tokens_to_atoms", "y = base + x[token]", 128,
      [](const Params& /*statics*/) {
        return std::vector{rows_in_f32(activation("x", "Of the tokens", {"S", "U", "C"})),
                           atoms_and_tokens::token_index(),
                           rows_in_f32(activation("base", "Of the atoms", {"S", "A", "C"})),
                           rows_in_f32(output("y", "The output", {"S", "A", "C"}))};
      },
      atoms_and_tokens::spread);
}

Planner atoms_to_tokens_plan::forward_planner() {
  return atoms_and_tokens::planner("pool_atoms",
                                   [](PlanBuilder& builder) { atoms_and_tokens::launch(builder, "pool_atoms", "U"); });
}

Planner tokens_to_atoms_plan::forward_planner() {
  return atoms_and_tokens::planner(
      "spread_tokens", [](PlanBuilder& builder) { atoms_and_tokens::launch(builder, "spread_tokens", "A"); });
}

}  // namespace warpkiln::detail
