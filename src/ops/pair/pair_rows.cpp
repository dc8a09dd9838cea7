#include <algorithm>
#include <numbers>

#include "base/fail.hpp"
#include "ops/described_ops.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/f32_streams.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/layers/params.hpp"
#include "ops/pair/pair_stages.hpp"
#include "ops/reference/layers.hpp"
#include "plan/packed_rows.hpp"

namespace warpkiln::detail::pair_rows_op {
namespace {

using namespace reference;

/// The first tensor of each stage says whether it is there, and the others must then be given too.
const std::vector<Strings>& stage_tensors() {
  static const std::vector<Strings> stages{{"t", "g_out_weight", "p_out_weight"},
                                           {"o", "w_g", "w_o"},
                                           {"w_a", "w_b", "w_s"},
                                           {"logits", "logits_weight"},
                                           {"ab", "g_in_weight", "p_in_weight"},
                                           {"q", "k", "v", "bias", "w_q", "w_k", "w_v", "w_bias"}};
  return stages;
}

std::vector<TensorSpec> tensors(const Params& statics) {
  const auto pairs = [](const char* channels) { return Strings{"B", "L", "L", channels}; };
  std::vector<TensorSpec> all{
      stream(activation("x", "The pairs", pairs("C"))),
      optional(with_channel_axis(
          activation("t", "Of the multiplication that it closes", {"closing_width", "B", "P", "P"}), 0)),
      optional(activation("o", "Of the attention that it closes", pairs("closing_width"))),
      token_mask("Multiplies a and b", {"B", "L", "L"})};
  const auto add_layer = [&](const char* weight, const char* its_bias, const char* rows, const char* columns) {
    all.push_back(optional(weights(weight, "As in the op that it comes from", {rows, columns})));
    if (its_bias != nullptr) all.push_back(bias(its_bias, std::string("Goes with ") + weight, {rows}));
  };
  add_layer("g_out_weight", "g_out_bias", "C", "C");
  add_layer("p_out_weight", "p_out_bias", "C", "closing_width");
  add_layer("w_g", "b_g", "closing_width", "C");
  add_layer("w_o", "b_o", "C", "closing_width");
  for (const char* name : {"w_a", "w_b"}) add_layer(name, nullptr, "hidden", "C");
  add_layer("w_s", nullptr, "C", "hidden");
  add_layer("logits_weight", "logits_bias", "logit_heads", "C");
  add_layer("g_in_weight", "g_in_bias", "2*opening_width", "C");
  add_layer("p_in_weight", "p_in_bias", "2*opening_width", "C");
  for (const char* name : {"w_q", "w_k", "w_v"}) add_layer(name, nullptr, "H*D", "C");
  add_layer("w_bias", nullptr, "H", "C");
  for (const std::string norm : {"closing_norm_", "norm_out_", "transition_norm_", "logits_norm_", "opening_norm_"}) {
    const bool is_of_t = norm == "norm_out_";
    const char* doc = is_of_t ? "Of the norm of t" : "Of that stage's norm";
    all.push_back(gain(norm + "weight", doc, {is_of_t ? "closing_width" : "C"}));
    all.push_back(bias(norm + "bias", doc, {is_of_t ? "closing_width" : "C"}));
  }
  const auto by_channel = [](const char* name, const char* doc, Strings shape, int axis) {
    return optional(with_channel_axis(output(name, doc, std::move(shape)), axis));
  };
  all.insert(all.end(),
             {stream(optional(output("y", "The pairs after the closing and the transition", pairs("C"))), "none"),
              by_channel("logits", "As pair_bias makes them", {"B", "logit_heads", "L", "L"}, 1),
              by_channel("ab", "For pair_contraction", {"2*opening_width", "B", "P", "P"}, 0),
              by_channel("bias", "For pair_attention", {"B", "H", "L", "L"}, 1)});
  all.back().fill = TensorSpec::Fill::logits;
  for (const char* name : {"q", "k", "v"}) all.push_back(optional(output(name, "For pair_attention", pairs("H*D"))));
  for (TensorSpec& spec : all) {
    if ((spec.name == "x" || spec.name == "y") && statics.contains("packed_" + spec.name) &&
        flag_of(statics, "packed_" + spec.name))
      spec.fill = TensorSpec::Fill::packed;
  }
  return all;
}

void check(const Params& statics) {
  const auto has = [&](const std::string& name) { return flag_of(statics, "has_" + name); };
  if (dtype_of(statics, "dtype") == f32) reject("the products must have 16 bits; set precision to bf16 or f16");
  for (const Strings& stage : stage_tensors()) {
    for (const std::string& name : stage) {
      if (has(name) != has(stage.front()))
        reject("{} and {} belong to one stage; give both or neither", stage.front(), name);
    }
  }
  if (has("t")) forbid_given(statics, {"o"}, "t is given too, and only one op can be closed");
  if (has("ab")) forbid_given(statics, {"q"}, "ab is given too, and only one op can be opened");
  if (has("y") != (has("t") || has("o") || has("w_a")))
    reject("y is the result of a closing or a transition; give both or neither");
  if (!has("y") && !has("logits") && !has("ab") && !has("q")) reject("it has no stage; give the tensors of one");
  if (flag_of(statics, "packed_y") && !has("y")) reject("packed_y is set, but y is not given");
  if (has("q") && amount(statics, "H") * amount(statics, "D") > kWidestChained)
    reject("H * D is over {}; use triangle_attention_block", kWidestChained);
}

std::vector<Requirement> size_rules(const OpScope& scope) {
  if (!scope.given("t") && !scope.given("ab")) return {};
  return {{scope.size("P") == padded_pair_grid(scope).padded_inner, "P must be L, rounded up to a multiple of 16"}};
}

double flops(const Params& params) {
  const auto with = [&](const char* name, double columns) { return flag_of(params, name) ? columns : 0; };
  const double closing = amount(params, "closing_width");
  const double columns = with("has_t", amount(params, "C") + closing) + with("has_o", 2 * closing) +
                         with("has_w_a", 3 * amount(params, "hidden")) +
                         with("has_logits", amount(params, "logit_heads")) +
                         with("has_ab", 4 * amount(params, "opening_width")) +
                         with("has_q", amount(params, "H") * (3 * amount(params, "D") + 1));
  return 2 * amount(params, "B") * amount(params, "L") * amount(params, "L") * amount(params, "C") * columns;
}

/// The stages on one grid of pairs.
struct Stages {
  Tape& tape;
  const Params& params;
  Grid grid;

  Picks pairs() const { return {{0, grid[0]}, {1, grid[1]}, {2, grid[2]}, 3}; }
  Array norm(const Array& rows, const std::string& prefix) const {
    return normalise(tape, rows, {real_of(params, "eps")}, tape.read(prefix + "weight"), tape.read(prefix + "bias"));
  }
  Array layer(const Array& rows, const std::string& weight, const std::string& bias = {}) const {
    return linear(tape, rows, tape.read(weight), tape.read(bias));
  }

  Array updated() const {
    Array x = tape.read("x", pairs());
    if (flag_of(params, "packed_x")) unpack_rows({x.values(), static_cast<std::size_t>(x.size())}, x.columns());
    if (tape.has("t")) {
      const Array t = norm(tape.read("t", {{1, grid[0]}, {2, grid[1]}, {3, grid[2]}, 0}), "norm_out_");
      const Array gate = layer(norm(x, "closing_norm_"), "g_out_weight", "g_out_bias");
      x = add(tape, x, sigmoid_gate(tape, gate, layer(t, "p_out_weight", "p_out_bias")));
    }
    if (tape.has("o")) {
      const Array gate = layer(norm(x, "closing_norm_"), "w_g", "b_g");
      x = add(tape, x, layer(sigmoid_gate(tape, gate, tape.read("o", pairs())), "w_o", "b_o"));
    }
    if (!tape.has("w_a")) return x;
    const Array u = norm(x, "transition_norm_");
    return add(tape, x, layer(silu_gate(tape, layer(u, "w_a"), layer(u, "w_b")), "w_s"));
  }

  Array opened() const { return norm(updated(), "opening_norm_"); }
};

Array padded_operands(Tape& tape, const Params& params, const Grid& padded) {
  const std::int64_t length = integer_of(params, "L");
  Stages stages{tape, params, padded};
  for (std::size_t axis = 1; axis < 3; ++axis) {
    for (std::int64_t& token : stages.grid[axis]) token = std::min(token, length - 1);
  }
  const Array n = stages.opened();
  const Array mask = tape.read("mask", {{0, stages.grid[0]}, {1, stages.grid[1]}, {2, stages.grid[2]}});
  Array ab = scale(
      tape,
      sigmoid_gate(tape, stages.layer(n, "g_in_weight", "g_in_bias"), stages.layer(n, "p_in_weight", "p_in_bias")),
      mask);
  for (std::size_t row = 0; std::cmp_less(row, ab.rows()); ++row) {
    if (std::max(padded[1][row / padded[2].size() % padded[1].size()], padded[2][row % padded[2].size()]) < length)
      continue;
    std::fill_n(ab.values() + static_cast<std::int64_t>(row) * ab.columns(), ab.columns(), 0);
  }
  return ab;
}

Array maths(Tape& tape, const Params& params, const std::string& result, const Grid& grid) {
  if (result == "ab") return padded_operands(tape, params, grid);
  const bool is_swapped = result == "bias" && text_of(params, "node") == "ending";
  const Stages stages{tape, params, is_swapped ? Grid{grid[0], grid[2], grid[1]} : grid};
  if (result == "y") return stages.updated();
  if (result == "logits")
    return stages.layer(stages.norm(stages.updated(), "logits_norm_"), "logits_weight", "logits_bias");
  Array made = stages.layer(stages.opened(), "w_" + result);
  if (result != "bias") return made;
  return times(is_swapped ? tape.select(made, {0, 2, 1, 3}) : made, std::numbers::log2e);
}

OpDescription::Cases cases() {
  const std::string norms =
      " has_closing_norm_weight=true has_closing_norm_bias=true has_transition_norm_weight=true "
      "has_transition_norm_bias=true has_logits_norm_weight=true has_logits_norm_bias=true "
      "has_opening_norm_weight=true has_opening_norm_bias=true has_norm_out_weight=true has_norm_out_bias=true";
  const std::string attends = " has_ab=false has_mask=false has_q=true";
  const Strings chains{"has_y=true has_t=true",
                       "has_y=true has_t=true" + attends,
                       "has_y=true has_o=true node=ending" + attends,
                       "has_y=true has_o=true has_w_a=true has_logits=true",
                       "has_y=true has_t=true has_logits=true node=ending" + attends,
                       "has_y=true has_w_a=true has_logits=true node=ending" + attends,
                       "has_y=true has_t=true has_w_a=true has_ab=false",
                       "has_logits=true",
                       "has_y=true has_o=true has_logits=true has_ab=false"};
  Factor stages;
  for (const std::string& chain : chains) stages.push_back({chain, {}});
  Strings typical;
  std::vector<OpCase> large;
  for (const std::string& chain : std::span(chains).first(4)) {
    typical.push_back(chain + norms);
    for (const char* mode : {" L=385 P=400", " L=300 P=304 dtype=f32 precision=bf16 packed_x=true packed_y=true",
                             " L=35 P=48 dtype=f32 precision=f16 C=64 packed_x=true",
                             " L=35 P=48 dtype=f32 precision=bf16 packed_y=true backend=portable",
                             " L=260 P=272 dtype=f32 precision=bf16 C=64 opening_width=64 hidden=256"})
      append(large, listed_cases({{chain + norms + mode, {}}}));
  }
  return {
      .small = mix_cases(27, {stages,
                              {"L=1 P=16 B=3", "L=17 P=32 B=2", "L=130 P=144",
                               "L=33 P=48 C=64 closing_width=64 opening_width=64 hidden=128 D=16",
                               "L=50 P=64 C=72 closing_width=40 opening_width=24 hidden=104 H=3 D=24 logit_heads=5"},
                              half_modes(),
                              weight_dtypes(),
                              {{norms, {}}, {norms, {}}, "eps=0.01"},
                              {"",
                               "has_g_out_bias=true has_p_out_bias=true has_b_g=true has_b_o=true has_logits_bias=true "
                               "has_g_in_bias=true has_p_in_bias=true"}}),
      .large = large,
      .typical = typical,
      .hard_modes = {"dtype=bf16 L=48 P=48", "dtype=f32 precision=bf16 L=48 P=48"}};
}

std::vector<ParamSpec> own_statics() {
  const auto narrow = [](ParamSpec spec) {
    spec.max = kWidestChained;
    return spec;
  };
  ParamSpec hidden = channel_count("hidden", "Of the transition", 512);
  hidden.max = 4096;
  ParamSpec heads = heads_param(4);
  heads.max = kMostChainedHeads;
  std::vector<ParamSpec> all{narrow(channel_count("C", "Channels", 128)),
                             narrow(channel_count("closing_width", "Channels of t or o", 128)),
                             hidden,
                             count_param("logit_heads", "Heads of the logits", 16, kMostChainedHeads),
                             narrow(channel_count("opening_width", "Channels of a and of b", 128)),
                             heads,
                             head_size_param(32),
                             choice_param("node", "Of the attention that it opens", {"starting", "ending"}),
                             flag("packed_x", "x is as packed_y leaves it"),
                             flag("packed_y", "The first three quarters of each row of an f32 y hold it in 24 bits"),
                             eps_param(),
                             usually_given("mask")};
  for (const Strings& stage : stage_tensors()) {
    const std::string first = "has_" + stage.front();
    all.push_back(stage.front() == "ab" ? usually_given("ab") : flag(first, stage.front() + " is given"));
    for (const std::string& name : std::span(stage).subspan(1))
      all.emplace_back(flag("has_" + name, name + " is given")).same_as = first;
  }
  return all;
}

}  // namespace

OpDescription describe() {
  return {.name = "pair_rows",
          .summary = "The end of one pair op and the start of the next in one pass, as networks fuse them",
          .statics = with_common_statics(own_statics()),
          .sizes = {plain_size("B", "Batch"), token_size("L", "Tokens", 384),
                    plain_size("P", "L, rounded up to a multiple of 16", 384, "L")},
          .tensors = tensors,
          .check = check,
          .size_rules = size_rules,
          .flops = flops,
          .maths = maths,
          .is_module = true,
          .cases = cases};
}

}  // namespace warpkiln::detail::pair_rows_op
