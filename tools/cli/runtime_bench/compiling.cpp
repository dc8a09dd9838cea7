// The cost of a miss over that of NVRTC alone: keying, locking and storing.
#include "base/fail.hpp"
#include "base/stopwatch.hpp"
#include "bindings/make_engine.hpp"
#include "cuda/nvrtc.hpp"
#include "runtime_bench/runtime_bench.hpp"
#include "tuner/timer.hpp"

namespace warpkiln::cli {
namespace {

double time_bare_compile(const Nvrtc& nvrtc, const Recipe& recipe) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const SourceFile& file : recipe.program.sources->files) {
    names.push_back(file.name.c_str());
    texts.push_back(file.text.c_str());
  }
  const std::string arch = "--gpu-architecture=" + recipe.arch.name();
  std::vector<const char*> options{arch.c_str()};
  if (nvrtc.has_own_cache()) options.push_back("--no-cache");

  const Stopwatch stopwatch;
  nvrtcProgram program = nullptr;
  nvrtc.create_program(&program, recipe.text.c_str(), "bare.cu", static_cast<int>(names.size()), texts.data(),
                       names.data());
  const nvrtcResult result = nvrtc.compile_program(program, static_cast<int>(options.size()), options.data());
  std::size_t size = 0;
  nvrtc.cubin_size(program, &size);
  std::string cubin(size, '\0');
  nvrtc.cubin(program, cubin.data());
  nvrtc.destroy_program(&program);
  if (result != NVRTC_SUCCESS) fail(ErrorCode::unavailable, "NVRTC failed: {}", nvrtc.error_string(result));
  return 1e6 * stopwatch.seconds();
}

/// Each round salts the recipe, and compiles it both ways.
Overhead compare(Engine& engine, std::string name, std::string description, int rounds,
                 const std::function<Recipe(int)>& make_recipe) {
  std::vector<double> ours;
  std::vector<double> floors;
  for (int round = 0; round < rounds; ++round) {
    floors.push_back(time_bare_compile(engine.compiler().nvrtc(), make_recipe(round)));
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
