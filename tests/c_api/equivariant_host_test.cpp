#include <fstream>
#include <warpkiln/warpkiln.hpp>

#include "base/files.hpp"
#include "base/json.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace warpkiln::test {

// The fake driver runs no kernel, so the host gets as far as the first energy, and must complain of that.
TEST_CASE("the equivariant host runs a saved potential from a bundle, and names a bad structure", "[ops]") {
  const Sandbox sandbox;
  const fs::path network = sandbox.files / "network.json";
  Network::builtin("nequip_step", {{"features", "8x0e,8x0e"}, {"harmonics", "0e"}}).save(network);
  StateDict weights;
  const auto saved = detail::JsonField::parse(detail::read_file(network), "");
  for (const detail::JsonField& weight : saved.at("weights").items()) {
    std::vector<std::int64_t> shape;
    std::int64_t count = 1;
    for (const detail::JsonField& size : weight.at("shape").items()) count *= shape.emplace_back(size.integer());
    weights.add(weight.at("name").text(), f32, shape,
                [count](void* to) { std::fill_n(static_cast<float*>(to), count, 0); });
  }
  weights.save(sandbox.files / "weights.safetensors");
  const fs::path bundle = sandbox.files / "potential.wkb";
  REQUIRE(run_program({cli_path(), "bundle", "create", network, "--arch", "sm_90", "-o", bundle}, sandbox.environment())
              .status == 0);

  const auto run_on = [&](const char* structure) {
    std::ofstream(sandbox.files / "atoms") << structure;
    return run_program({build_dir() / "bin/equivariant_host", sandbox.files / ".", sandbox.files / "atoms", "3"},
                       with_fake_gpus("90", {{"WARPKILN_CACHE_DIR", sandbox.files / "empty"},
                                             {"WARPKILN_BUNDLES", bundle},
                                             {"WARPKILN_COMPILE", "off"}}));
  };
  const Outcome outcome = run_on("9 0 0 0 9 0 0 0 9\n0 1.0 0 0 0\n1 16.0 1 0 0\n");
  CHECK_THAT(outcome.err, has("the energy is not finite"));
  CHECK(outcome.status == 1);
  CHECK_THAT(run_on("9 0 0 0 9 0 0 0 9\n0 1.0 0 0 0\n1 16.0 1\n").err, has("a species, mass and position"));
}

}  // namespace warpkiln::test
