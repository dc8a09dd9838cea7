// Networks of the library's ops on the fake driver: what is packed, what is launched, and what is compiled.
#include "base/json.hpp"
#include "launch/fake_gpu.hpp"

namespace warpkiln::test {
namespace {

/// Two layers that read x, and a loop whose steps share one matrix.
Network small_model() {
  Network net;
  net.input("x", bf16, {net.size("rows", 512), 768});
  const auto layer = [&](const Symbol& x, const std::string& name) {
    return net.add("linear", {{"x", x}, {"weight", net.weight(name + ".weight", f32, {768, 768})}}, {}, name);
  };
  net.output("first", layer("x", "a"));
  const Symbols last = net.loop("step", 3, {{"h", layer("x", "b")}}, [&](const Symbols& carried) {
    return Symbols{{"h", layer(carried.at("h"), "c")}};
  });
  net.output("second", net.add("elementwise", {{"h", last.at("h")}}, {{"formula", "gelu(h)"}}));
  return net;
}

StateDict zero_weights() {
  StateDict weights;
  for (const char* name : {"a.weight", "b.weight", "c.weight"}) {
    weights.add(name, f32, {768, 768}, [](void* to) { std::fill_n(static_cast<float*>(to), 768 * 768, 0); });
  }
  return weights;
}

/// With a plus before each that need not wait for those before it.
detail::Strings run_at(const Model& model, std::int64_t rows) {
  const ModelCall call =
      model.bind(nullptr, {tensor("x", {rows, 768}), tensor("first", {rows, 768}), tensor("second", {rows, 768})});
  call.run(nullptr, {device_pointer(900), call.workspace_bytes()});
  detail::Strings names;
  for (const fake_driver::Launch& launch : fake_driver::take_launches()) {
    const std::string name = launch.kernel.starts_with("elementwise_pass_") ? "elementwise_pass" : launch.kernel;
    names.push_back((is_independent(launch, name) ? "+" : "") + name);
  }
  return names;
}

}  // namespace

TEST_CASE_METHOD(FakeGpu, "a model packs each matrix once, keeps only the packed form, and overlaps unrelated nodes",
                 "[ops]") {
  const Model model = runtime.build(nullptr, small_model(), zero_weights(), {.branches = false});
  CHECK(fake_driver::take_launches().size() == 3);
  CHECK(model.report().weight_bytes == 3 * 768 * (768 * 2 + 4));
  CHECK(model.report().staging_bytes == 768 * 768 * 4);
  const std::string layer = "linear_hopper";
  CHECK(run_at(model, 512) == detail::Strings{layer, "+" + layer, layer, layer, layer, "elementwise_pass"});

  const Model in_turn = runtime.build(nullptr, small_model(), zero_weights(), {.branches = false, .overlap = false});
  fake_driver::take_launches();
  CHECK(run_at(in_turn, 512).at(1) == layer);
}

TEST_CASE_METHOD(FakeGpu, "Boltz-2's sampler makes its biases once, and runs each stack once a step", "[ops]") {
  const fs::path file = files / "sampler.json";
  Network::builtin("boltz2_sampler", {{"token_layers", 2}}).save(file);
  const Outcome outcome = run_cli({"explain", file, "steps=7", "U=50", "A=416", "--arch=90", "--json"}, environment());
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  const auto explained = detail::JsonField::parse(outcome.out, "");
  std::map<std::string, std::int64_t> runs;
  for (const detail::JsonField& node : explained.at("networks").items().at(0).at("nodes").items())
    runs[node.at("op").text()] += node.at("runs").integer();
  CHECK(runs["stack_bias"] == 3);
  CHECK(runs["block_modulation"] == 2 + 7);
  CHECK(runs["diffusion_transformer"] == 7);
  CHECK(runs["atom_transformer"] == 2 * 7);
}

TEST_CASE_METHOD(FakeGpu, "each model's pair networks have a plan for a batch, and fit an H100 at 3,000 tokens",
                 "[ops]") {
  for (const std::string name :
       {"boltz2_templates", "boltz2_msa", "boltz2_pairformer", "boltz2_conditioning", "boltz2_confidence", "boltz1_msa",
        "openfold3_templates", "openfold3_confidence", "protenix_templates", "protenix_msa", "protenix_conditioning"}) {
    const fs::path file = files / (name + ".json");
    Network::builtin(name).save(file);
    for (const auto& [batch, tokens] :
         {std::pair("B=2", "U=37"), std::pair("B=1", "U=37"), std::pair("B=1", "U=3000")}) {
      const Outcome outcome = run_cli({"explain", file, batch, tokens, "--arch=90", "--json"}, environment());
      INFO(name << outcome.err);
      REQUIRE(outcome.status == 0);
      const auto explained = detail::JsonField::parse(outcome.out, "");
      CHECK(explained.at("networks").items().at(0).at("workspace_bytes").integer() < std::int64_t{32} << 30);
    }
  }
}

TEST_CASE_METHOD(FakeGpu, "the ending node of OpenFold3 is fused with the layers that follow it", "[ops]") {
  const fs::path file = files / "stack.json";
  Network::builtin("openfold3_pairformer", {{"blocks", 2}, {"pair_precision", "bf16"}}).save(file);
  const Outcome outcome = run_cli({"explain", file, "--arch=90"}, environment());
  CHECK_THAT(outcome.out, has("fused with blocks.0.pair_stack.pair_transition, blocks.0.attn_pair_bias.linear_z, "
                              "blocks.1.pair_stack.tri_mul_out/opening") &&
                              has(" 0 copies"));
}

TEST_CASE_METHOD(FakeGpu, "a model's name stands for all of its networks on the command line", "[ops]") {
  const fs::path bundle = files / "boltz2.wkb";
  const Outcome outcome = run_cli(
      {"bundle", "create", "boltz2", "blocks=1", "--only=watch_indices", "--arch=90", "-o", bundle}, environment());
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  const Runtime deployed({.cache_dir = "", .bundles = {{bundle}}});
  for (const char* name : {"boltz2_msa", "boltz2_sampler"}) CHECK_NOTHROW(deployed.bundled_network(name));
  CHECK_THAT(run_cli({"prewarm", "boltz2", "block=1", "--arch=90"}, environment()).err, has("did you mean 'blocks'"));
}

TEST_CASE("a built-in network names a wrong name or parameter", "[ops]") {
  CHECK_THAT(error_of([] { Network::builtin("boltz2sampler"); }), has("boltz2_sampler"));
  CHECK_THAT(error_of([] { Network::builtin("boltz2_denoiser", {{"token_layer", 2}}); }), has("token_layers"));
  CHECK_THAT(error_of([] { Network::builtin("boltz2_denoiser", {{"precision", "fp8"}}); }), has("tf32x3"));
}

TEST_CASE_METHOD(FakeGpu,
                 "the command line takes a network's file, and its bundle serves every length with no compiler",
                 "[ops]") {
  const fs::path file = files / "model.json";
  small_model().save(file);
  zero_weights().save(files / "weights");
  const auto report = [&](const std::vector<std::string>& words) {
    const Outcome outcome = run_cli(words, with_fake_gpus("90", environment()));
    INFO(outcome.out << outcome.err);
    REQUIRE(outcome.status == 0);
    return outcome.out;
  };
  const auto explained = detail::JsonField::parse(report({"explain", file, "rows=1000", "--arch=90", "--json"}), "");
  const detail::JsonField plan = explained.at("networks").items().at(0);
  CHECK(plan.at("launches").integer() == 6);
  CHECK(plan.at("workspace_bytes").integer() >= 2 * 1000 * 768 * 2);
  CHECK(plan.at("nodes").items().at(2).at("runs").integer() == 3);
  CHECK_THAT(report({"explain", file}), has("on the second stream") && has("linear_hopper for sm_90a"));
  CHECK_THAT(report({"run", file, "rows=9", "--weights", files / "weights", "--outputs", files / "out"}), has("right"));
  CHECK(StateDict::load(files / "out").shape("second") == std::vector<std::int64_t>{9, 768});
  CHECK_THAT(report({"bench", file}), has("30.0 us") && has("As a graph it takes 60.0 us"));
  CHECK_THAT(run_cli({"run", file, "row=9"}).err, has("did you mean 'rows'"));

  report({"bundle", "create", file, "--arch=90", "-o", files / "model.wkb"});
  const Runtime deployed({.cache_dir = "", .compile = CompileMode::off, .bundles = {{files / "model.wkb"}}});
  const Model model = deployed.build(nullptr, deployed.bundled_network("model"), StateDict::load(files / "weights"));
  fake_driver::take_launches();
  for (const std::int64_t rows : {1, 3000, 1'000'000}) CHECK(run_at(model, rows).size() == 6);
  CHECK(deployed.preload(file) > 0);
}

}  // namespace warpkiln::test
