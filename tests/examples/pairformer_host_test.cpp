#include <nlohmann/json.hpp>

#include "common/half_floats.hpp"
#include "network/network_spec.hpp"
#include "pairformer_host/trunk.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace warpkiln::test {
namespace {

/// Its entries count from 0 to 99 again and again, which every float dtype holds exactly.
void add_counting(StateDict& to, const std::string& name, const ::Shape& shape) {
  to.add(name, f32, shape, [count = Tensor(nullptr, u8, shape).bytes()](void* elements) {
    for (std::size_t index = 0; index < count; ++index)
      static_cast<float*>(elements)[index] = static_cast<float>(index % 100);
  });
}

::Request request_of(std::vector<std::string> words) {
  std::vector<char*> pointers{nullptr};
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return ::Request(pointers.data());
}

/// `start` takes the place of `layers.0.` in their names.
StateDict with_block(StateDict weights, const std::string& start, int boltz_version = 2) {
  const ::Request request = request_of({"--blocks", "1", "8"});
  const StateDict block = Trunk(request).weights;
  for (const std::string& name : block.names()) {
    std::string key = name.substr(std::string_view("layers.0.").size());
    if (boltz_version == 1 && key.starts_with("pre_norm_s")) key.replace(0, key.find('.'), "attention.norm_s");
    add_counting(weights, start + key, block.shape(name));
  }
  return weights;
}

Outcome run_pairformer(std::vector<std::string> words, const Environment& environment) {
  words.insert(words.begin(), build_dir() / "bin/pairformer_host");
  return run_program(words, with_fake_gpus("80", environment));
}

nlohmann::json report_of(const Outcome& outcome) {
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return nlohmann::json::parse(outcome.out);
}

/// Each takes 10 µs on the fake driver's clock.
long launches_in_graph(const nlohmann::json& report, std::size_t index) {
  return std::lround(100 * report["lengths"][index]["pass_ms"].get<double>());
}

long occurrences(const std::string& text, const std::string& part) {
  long count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

}  // namespace

TEST_CASE_METHOD(Sandbox, "the Pairformer host starts from a signed bundle of its record, with no compiler", "[ops]") {
  const fs::path record = files / "trunk.jsonl";
  Environment recording = environment();
  recording["WARPKILN_RECORD"] = record;
  const auto first = report_of(run_pairformer({"--blocks", "2", "--one-stream", "16"}, recording));
  report_of(run_pairformer({"--blocks", "2", "--pair", "bf16", "16"}, recording));
  CHECK(first["kernels"]["compiles"] > 0);
  CHECK(launches_in_graph(first, 0) >= 2L * 8);

  const fs::path key = files / "key";
  const fs::path bundle = files / "trunk.wkb";
  const fs::path workload = source_dir() / "examples/pairformer_host/workload.json";
  REQUIRE(run_cli({"bundle", "keygen", key}).status == 0);
  for (const auto& [made_from, other] : {std::pair(workload, record), std::pair(record, workload)}) {
    REQUIRE(
        run_cli({"bundle", "create", made_from, "--arch", "80", "-o", bundle, "--sign", key}, environment()).status ==
        0);
    CHECK(run_cli({"bundle", "verify", bundle, "--covers", other, "--arch", "80"}, environment()).status == 0);
  }

  // It is free to compile, and at lengths that were not recorded.
  Environment deployed{{"WARPKILN_CACHE_DIR", files / "empty"},
                       {"WARPKILN_BUNDLES", bundle},
                       {"WARPKILN_TRUSTED_KEYS", files / "key.pub"},
                       {"FAKE_CUDA_TRACE", "1"}};
  const Outcome outcome = run_pairformer({"--blocks", "2", "16", "67"}, deployed);
  const auto report = report_of(outcome);
  CHECK(report["kernels"]["compiles"] == 0);
  CHECK(report["kernels"]["bundle_hits"] > 0);
  // Both streams are in the graph, and outside the graphs each layer's weights are packed once.
  CHECK(launches_in_graph(report, 0) == launches_in_graph(first, 0));
  const long packings = occurrences(outcome.err, "launch pack_weights");
  CHECK(packings == 2L * 7);
  CHECK(occurrences(outcome.err, "launch ") == packings + launches_in_graph(report, 0) + launches_in_graph(report, 1));

  // The fake driver runs nothing, so two blocks leave the inputs where the results belong.
  with_block(with_block({}, "layers.0."), "layers.1.").save(files / "weights");
  StateDict inputs;
  for (const auto& [name, shape] : std::map<std::string, ::Shape>{
           {"s", {1, 3, 384}}, {"z", {1, 3, 3, 128}}, {"mask", {1, 3}}, {"pair_mask", {1, 3, 3}}}) {
    add_counting(inputs, name, shape);
  }
  inputs.save(files / "inputs");
  const auto profiled = report_of(run_pairformer(
      {"--weights", files / "weights", "--inputs", files / "inputs", "--outputs", files / "outputs", "--profile"},
      deployed));
  for (const char* layer : {"tri_mul_out", "tri_mul_out/core", "tri_att_end", "attention", "transition_s"})
    CHECK(profiled["lengths"][0]["layer_us"].contains(layer));
  const StateDict outputs = StateDict::load(files / "outputs");
  CHECK(outputs.dtype("s") == f32);
  CHECK(outputs.dtype("z") == f32);
  CHECK(outputs.read("z", f32, {1, 3, 3, 128}) == inputs.read("z", f32, {1, 3, 3, 128}));

  add_counting(inputs, "pair_mask", {1, 3, 4});
  inputs.save(files / "inputs");
  CHECK_THAT(run_pairformer({"--blocks", "1", "--inputs", files / "inputs"}, deployed).err,
             has("pair_mask is [1, 3, 4], but must be [1, 3, 3]"));

  REQUIRE(run_cli({"bundle", "keygen", files / "other"}).status == 0);
  deployed["WARPKILN_TRUSTED_KEYS"] = files / "other.pub";
  deployed["WARPKILN_COMPILE"] = "off";
  const Outcome refused = run_pairformer({"--blocks", "1", "16"}, deployed);
  CHECK(refused.status == 1);
  CHECK_THAT(refused.err, has("is not used") && !has("launch "));
}

TEST_CASE_METHOD(Sandbox, "the Pairformer host refuses bad words and files before it compiles", "[ops]") {
  for (const std::vector<std::string>& words : std::vector<std::vector<std::string>>{
           {}, {"0"}, {"many"}, {"8", "--pair", "f64"}, {"8", "--passes"}, {"8", "--inputs", "x"}, {"8", "--fast"}}) {
    const Outcome outcome = run_pairformer(words, environment());
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, has("usage:"));
  }
  const fs::path file = files / "file";
  StateDict weights = with_block({}, "layers.0.");
  add_counting(weights, "layers.0.transition_s.fc3.weight", {384, 768});
  weights.save(file);
  CHECK_THAT(run_pairformer({"--weights", file, "8"}, environment()).err,
             has("layers.0.transition_s.fc3.weight is [384, 768], but must be [384, 1536]"));
  fs::resize_file(file, fs::file_size(file) - 1);
  const Outcome cut = run_pairformer({"--weights", file, "8"}, environment());
  CHECK(cut.status == 1);
  CHECK_THAT(cut.err, has(file.string()) && has("damaged"));
  CHECK_FALSE(fs::exists(cache_dir() / "kernels.db"));
}

TEST_CASE_METHOD(Scratch, "a trunk is found under any prefix, in the naming of either Boltz, and no other model is") {
  const auto weights_used = [&](const StateDict& weights, std::vector<std::string> words = {}) {
    weights.save(path() / "weights");
    words.insert(words.end(), {"--weights", path() / "weights", "8"});
    const ::Request request = request_of(words);
    return detail::join(detail::names_of(Trunk(request).network.detail().weights), " ");
  };
  CHECK_THAT(weights_used(with_block(with_block({}, "x.layers.0.", 1), "x.layers.1.", 1)),
             has("x.layers.1.attention.norm_s.weight"));
  const StateDict confidence = with_block({}, "confidence.layers.0.", 1);
  const StateDict model = with_block(confidence, "pairformer_module.layers.0.");
  CHECK_THAT(weights_used(model), has("pairformer_module.layers.0.pre_norm_s.weight") && !has("confidence"));
  CHECK_THAT(weights_used(model, {"--prefix", "confidence."}), has("confidence.layers.0.attention.norm_s.weight"));
  CHECK_THROWS_WITH(weights_used(with_block(confidence, "layers.0.")), has("give --prefix one of 'confidence.' ''"));
  CHECK_THROWS_WITH(weights_used(with_block(with_block({}, "layers.0."), "layers.2.")),
                    has("has no place") && has("no gaps"));
  CHECK_THROWS_WITH(weights_used({}), has("no name ends in"));
}

TEST_CASE("the examples' 16-bit floats round to the nearest, and ties to even") {
  const auto as_f16 = [](float value) { return float(Float16(value)); };
  const auto as_bf16 = [](float value) { return float(Bfloat16(value)); };
  CHECK(as_f16(2049) == 2048);
  CHECK(as_f16(-2051) == -2052);
  CHECK(as_f16(65519) == 65504);
  CHECK(as_f16(0x3p-25F) == 0x1p-23F);
  CHECK(std::isinf(as_f16(65520)));
  CHECK(std::isnan(as_f16(NAN)));
  CHECK(as_bf16(257) == 256);
  CHECK(as_bf16(-259) == -260);
  CHECK(std::isnan(as_bf16(std::bit_cast<float>(0xFFFFFFFF))));
}

}  // namespace warpkiln::test
