// The cost of a miss over that of NVRTC alone: keying, locking and storing.
#include "base/fail.hpp"
#include "base/stopwatch.hpp"
#include "bindings/make_engine.hpp"
#include "compile/compilation.hpp"
#include "compile/compiler_paths.hpp"
#include "runtime_bench/runtime_bench.hpp"
#include "tuner/timer.hpp"

namespace warpkiln::cli {
namespace {

double time_bare_compile(const Nvrtc& nvrtc, const Recipe& recipe) {
  const SourceSet& sources = *recipe.program.sources;
  Nvrtc::Headers headers;
  for (const SourceFile& file : sources.files) headers.emplace_back(file.name, file.text());
  const TranslationUnit unit(recipe);
  headers.emplace_back(compiler_path(TranslationUnit::kHeadPath), "");
  headers.emplace_back(compiler_path(TranslationUnit::kMainPath), sources.main().text());
  const protocol::Request request{
      unit.program_text({}), {recipe.program.entry}, {"--gpu-architecture=" + recipe.arch.name()}};

  const Stopwatch stopwatch;
  const protocol::Result result = nvrtc.compile(request, headers);
  if (result.status != NVRTC_SUCCESS) fail(ErrorCode::unavailable, "NVRTC failed: {}", result.log);
  return 1e6 * stopwatch.seconds();
}

/// Each round salts the recipe, and compiles it both ways.
Overhead compare(Engine& engine, std::string name, std::string description, int rounds,
                 const std::function<Recipe(int)>& make_recipe) {
  std::vector<double> ours;
  std::vector<double> floors;
  for (int round = 0; round < rounds; ++round) {
    floors.push_back(
        time_bare_compile(nvrtc_in_host(engine.compiler().search().toolkit.value().nvrtc), make_recipe(round)));
    const Stopwatch stopwatch;
    engine.resolver().resolve(make_recipe(round));
    ours.push_back(1e6 * stopwatch.seconds());
  }
  return {std::move(name), std::move(description), median(ours), median(floors)};
}

}  // namespace

Overheads measure_cold_compile(const fs::path& scratch) {
  const auto engine = make_engine({.cache_dir = scratch});
  const Target target = target_of(Driver::get().device_of(nullptr));
  const auto tiny = [&](int salt) {
    const std::string text = fmt::format("__global__ void scale(float* data) {{ data[threadIdx.x] *= {}; }}", salt + 2);
    return Recipe(Program::read({.text = text, .entry = "scale"}), target.sm);
  };
  const auto gated_gemm = [&](int salt) {
    SizeValues sizes;
    const Problem problem = Problem::make(engine->registry().op("gated_gemm"), {{"has_mask", true}}, &sizes);
    const Recipe recipe = typical_plan(problem, sizes, {target, engine->book()}).steps.back().recipe;
    Program salted = recipe.program;
    salted.defines["SALT"] = std::to_string(salt);
    return Recipe(salted, target.sm, recipe.constants, recipe.label);
  };
  return {compare(*engine, "cold_compile_tiny", "Cold compile, a one-line kernel", 41, tiny),
          compare(*engine, "cold_compile", "Cold compile, gated_gemm", 9, gated_gemm)};
}

}  // namespace warpkiln::cli
