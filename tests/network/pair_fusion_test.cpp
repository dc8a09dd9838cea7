// How a network cuts the pair ops into stages, joins those, and lets them work in place.
#include "network/scheduling.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"

namespace warpkiln::test {
namespace {

using detail::Strings;
using detail::network::Forecast;
using detail::network::LoweredNetwork;

struct PairFusion : Sandbox {
  static constexpr std::int64_t kWidth = 64;
  static constexpr std::int64_t kTokens = 512;

  std::shared_ptr<detail::Engine> engine = detail::make_engine(options());
  Network net;
  Value length = net.size("L", kTokens);
  Symbol z = net.input("z", f32, {1, length, length, kWidth});
  int weights = 0;
  std::string precision = "bf16";

  Symbol add(const char* op, Symbols tensors, const std::map<std::string, std::vector<std::int64_t>>& shapes,
             Params attributes) {
    for (const auto& [port, shape] : shapes) tensors[port] = net.weight("w" + std::to_string(weights++), f32, shape);
    attributes["precision"] = precision;
    if (!tensors.contains("z")) attributes["residual"] = true;
    return net.add(op, tensors, attributes);
  }
  Symbol multiply(const Symbols& tensors, const Params& attributes = {}, std::int64_t gates = kWidth) {
    return add("triangle_multiply", tensors,
               {{"p_in_weight", {2 * kWidth, kWidth}},
                {"g_in_weight", {2 * kWidth, kWidth}},
                {"p_out_weight", {kWidth, kWidth}},
                {"g_out_weight", {gates, kWidth}}},
               attributes);
  }
  Symbol attend(const Symbol& x, const char* node) {
    std::map<std::string, std::vector<std::int64_t>> shapes{{"w_bias", {2, kWidth}}};
    for (const char* port : {"w_q", "w_k", "w_v", "w_g", "w_o"}) shapes[port] = {kWidth, kWidth};
    return add("triangle_attention_block", {{"x", x}}, shapes, {{"node", node}});
  }
  Symbol transition(const Symbol& x) {
    return add("transition", {{"x", x}}, {{"w_a", {8, kWidth}}, {"w_b", {8, kWidth}}, {"w_s", {kWidth, 8}}}, {});
  }
  Symbol block(const Symbol& x) {
    return transition(attend(attend(multiply({{"x", multiply({{"x", x}})}}), "starting"), "ending"));
  }

  /// The results of each node that launches.
  Strings results(const BuildOptions& passes = {}) const {
    const LoweredNetwork lowered(engine, net.detail(), passes);
    Strings all;
    for (const auto& node : lowered.flow().nodes) {
      if (!node.launches()) continue;
      std::string& ports = all.emplace_back();
      for (const auto& output : node.outputs) ports += (ports.empty() ? "" : " ") + output.port;
    }
    return all;
  }

  /// Which of x and y are in 24 bits, for each node that writes pairs.
  Strings packed() const {
    const LoweredNetwork lowered(engine, net.detail(), {});
    Strings all;
    for (const auto& node : lowered.flow().nodes) {
      if (node.op != "pair_rows" || node.outputs.front().port != "y") continue;
      all.push_back(std::string(node.attributes.contains("packed_x") ? "x" : "") +
                    (node.attributes.contains("packed_y") ? "y" : ""));
    }
    return all;
  }

  /// How many tasks write the memory of the input z.
  std::int64_t writers_of_z() const {
    const LoweredNetwork lowered(engine, net.detail(), {});
    const Forecast forecast(lowered, {kTokens}, {90}, 132);
    const auto writes_z = [&](const auto& use) {
      return use.is_written && forecast.schedule.buffers[use.buffer].host_tensor == 0;
    };
    return std::ranges::count_if(forecast.schedule.tasks,
                                 [&](const auto& task) { return std::ranges::any_of(task.uses, writes_z); });
  }
};

}  // namespace

TEST_CASE_METHOD(PairFusion, "a block reads its pairs once between two cores", "[ops]") {
  precision = GENERATE("bf16", "f16");
  const Symbol first = block(z);
  net.output("logits", add("pair_bias", {{"z", first}}, {{"weight", {16, kWidth}}}, {}));
  net.output("z", multiply({{"x", first}}));
  CHECK(results() ==
        Strings{"ab", "t", "y ab", "t", "y q k v bias", "o", "y q k v bias", "o", "y logits ab", "t", "y"});
  CHECK(results({.fuse = false}) == Strings(7, "y"));
}

TEST_CASE_METHOD(PairFusion, "stages that cannot be one launch stay apart", "[ops]") {
  const Symbol first = multiply({{"x", z}});
  SECTION("the pairs before a transition have another reader") {
    net.output("between", first);
    net.output("z", transition(first));
    CHECK(results() == Strings{"ab", "t", "y", "y"});
  }
  SECTION("the opening's mask is made from the closing's result") {
    const Symbol channel = net.add("select", {{"x", first}}, {{"axis", 3}, {"index", 0}});
    net.output("z",
               multiply({{"x", first}, {"mask", net.add("elementwise", {{"c", channel}}, {{"formula", "c > 0"}})}}));
    CHECK(results() == Strings{"ab", "t", "y", "y", "ab", "t", "y"});
  }
  SECTION("their norms differ") {
    net.output("z", multiply({{"x", first}}, {{"eps", 0.1}}));
    CHECK(results() == Strings{"ab", "t", "y", "ab", "t", "y"});
  }
  SECTION("one is in a loop") {
    const auto step = [&](const Symbols& carried) { return Symbols{{"z", multiply({{"x", carried.at("z")}})}}; };
    net.output("z", net.loop("step", 2, {{"z", first}}, step).at("z"));
    CHECK(results() == Strings{"ab", "t", "y", "ab", "t", "y"});
  }
}

TEST_CASE_METHOD(PairFusion, "only pairs that nothing but fused stages reads are kept in 24 bits", "[ops]") {
  const Symbol first = block(z);
  const Symbol second = multiply({{"x", first}});
  SECTION("a chain") {
    net.output("z", second);
    CHECK(packed() == Strings{"y", "xy", "xy", "xy", "x"});
  }
  SECTION("an output in the middle") {
    net.output("between", first);
    net.output("z", second);
    CHECK(packed() == Strings{"y", "xy", "xy", "x", ""});
  }
  SECTION("another reader") {
    net.output("z", net.add("elementwise", {{"a", first}, {"b", second}}, {{"formula", "a * b"}}));
    CHECK(packed() == Strings{"y", "xy", "xy", "x", ""});
  }
}

TEST_CASE_METHOD(PairFusion, "a misshapen weight is reported by the op that was asked for", "[ops]") {
  net.output("z", multiply({{"x", z}}, {}, 8));
  CHECK_THAT(error_of([&] { writers_of_z(); }), has("triangle_multiply") && has("g_out_weight"));
}

TEST_CASE_METHOD(PairFusion, "the pairs are updated in place, and each task waits for the one before", "[ops]") {
  net.output("z", block(block(z)));
  CHECK(writers_of_z() == 8);
  const LoweredNetwork lowered(engine, net.detail(), {});
  for (const std::int64_t tokens : {256, 384, 512, 768}) {
    const Forecast forecast(lowered, {tokens}, {90}, 132);
    const std::int64_t narrow_pairs = tokens * tokens * kWidth * 2;
    CHECK(forecast.schedule.workspace_bytes < 9 * narrow_pairs / 2);
    for (const auto& task : forecast.schedule.tasks) CHECK(task.unrelated == 0);
  }
}

TEST_CASE_METHOD(PairFusion, "pairs that are still needed are not overwritten", "[ops]") {
  SECTION("an input that no output replaces") {
    net.output("next", block(z));
    CHECK(writers_of_z() == 0);
  }
  SECTION("an input that is read again") {
    net.output("z", net.add("elementwise", {{"a", block(z)}, {"b", z}}, {{"formula", "a * b"}}));
    CHECK(writers_of_z() == 1);
  }
}

}  // namespace warpkiln::test
