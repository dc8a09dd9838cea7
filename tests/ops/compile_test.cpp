// What needs no GPU of the kernel library: that it compiles. These find each op and template by themselves.
#include <algorithm>

#include "support/catch.hpp"
#include "support/kernels.hpp"
#include "tuner/test_data.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

using StepsByKernel = std::map<std::string, std::vector<Step>>;

struct Library : Sandbox {
  std::shared_ptr<Engine> engine;

  void start(const std::optional<fs::path>& nvrtc = std::nullopt) {
    Options settings = options();
    settings.nvrtc = nvrtc;
    engine = make_engine(settings);
  }

  void add_steps(StepsByKernel& steps, const std::string& name, const OpCase& each, int sm) const {
    SizeValues sizes;
    const Problem problem = Problem::make(engine->registry().find(name), each.params, &sizes);
    CAPTURE(problem.describe(sizes), sm);
    const CallSlots slots = each.layouts.empty() ? problem.definition->typical_slots(problem.statics, sizes)
                                                 : slots_for_case(problem, sizes, each);
    for (Step& step : plan_for(problem, slots, {{sm}, engine->book()}).steps) {
      std::vector<Step>& known = steps[step.recipe.label.name];
      const auto same = [&](const Step& other) { return other.recipe.id == step.recipe.id; };
      if (std::ranges::none_of(known, same)) known.push_back(std::move(step));
    }
  }

  /// Returns the bytes that it spills.
  auto check_compiles(const Step& step, int sm) const {
    const ArtifactPtr artifact = engine->resolver().resolve(step.recipe).artifact;
    CHECK(artifact->arch.sm == sm);
    CHECK(artifact->cubin.starts_with("\177ELF"));
    return artifact->spill_bytes;
  }

  void compile_on_every_core(const std::vector<Step>& steps) const {
    std::vector<const Recipe*> recipes;
    for (const Step& step : steps) recipes.push_back(&step.recipe);
    engine->resolve(recipes);
  }

  /// Plans them all. Short of a full run it compiles the first kernel of one in `turns` of the templates.
  void check_defaults_compile(int sm, std::size_t turn = 0, std::size_t turns = 1) const {
    const auto& known = engine->compiler().nvrtc().sms;
    if (std::find(known.begin(), known.end(), sm) == known.end()) return skip("this NVRTC is too old for the GPU");
    StepsByKernel steps;
    for (const std::string& name : engine->registry().op_names()) add_steps(steps, name, {}, sm);
    for (const std::string& name : KernelTemplate::builtin_names()) {
      const auto kernel = KernelTemplate::builtin(name);
      if (sm >= kernel->manifest.min_sm && sm <= kernel->manifest.max_sm) add_steps(steps, name, {}, sm);
    }
    for (std::size_t index = 0; const auto& [name, kernels] : steps) {
      if (!full_run() && index++ % turns != turn) continue;
      for (const Step& step : std::span(kernels).first(full_run() ? kernels.size() : 1)) {
        CAPTURE(name, format_params(step.space.statics()), sm);
        // A config that won on the GPU did so with whatever few words it spills.
        CHECK(check_compiles(step, sm) <= (step.choice.match == Choice::Match::other_card ? 64 : 0));
      }
    }
  }
};

/// The one whose flags, dtypes and choices are furthest from the first's.
const Step& most_unusual(const std::vector<Step>& steps) {
  const auto distance = [&](const Step& step) {
    return std::ranges::count_if(step.space.statics(), [&](const auto& param) {
      return !parse_integer(param.second.text()) && param.second != steps.front().space.statics().at(param.first);
    });
  };
  return *std::ranges::max_element(steps, {}, distance);
}

}  // namespace

TEST_CASE_METHOD(Library, "every op and template compiles by default for each GPU, with no spills unless tuned") {
  start();
  constexpr std::array kOtherGpus{80, 86, 89, 100, 120};
  const std::size_t turn = GENERATE_COPY(range(std::size_t{0}, kOtherGpus.size()));
  check_defaults_compile(kOtherGpus.at(turn), turn, kOtherGpus.size());
  if (turn == 0) check_defaults_compile(90);
}

TEST_CASE_METHOD(Library, "every op and template compiles by default with NVRTC 12.4") {
  if (!is_file(oldest_nvrtc())) return skip("tools/test.sh installs NVRTC 12.4");
  start(oldest_nvrtc());
  REQUIRE(engine->compiler().nvrtc().version == 12040);
  check_defaults_compile(90);
  if (full_run()) check_defaults_compile(80);
}

TEST_CASE_METHOD(Library, "every op's flags, precisions and back ends compile together") {
  start();
  StepsByKernel steps;
  const Strings names = engine->registry().op_names();
  for (const std::string& name : names) add_steps(steps, name, {}, 90);
  for (const std::string& name : names) {
    const std::vector<OpCase> cases = engine->registry().op(name)->cases();
    REQUIRE_FALSE(cases.empty());
    for (const OpCase& each : cases) add_steps(steps, name, each, 90);
  }
  // `warpkiln verify` compiles them all on a GPU, so a sample will do here.
  for (std::size_t index = 0; const auto& [name, kernels] : steps) {
    if (!full_run() && index++ % 4 != 0) continue;
    if (full_run()) compile_on_every_core(kernels);
    for (const Step& step : full_run() ? std::span(kernels) : std::span(&most_unusual(kernels), 1)) {
      CAPTURE(name, format_params(step.space.statics()));
      check_compiles(step, 90);
    }
  }
}

}  // namespace warpkiln::test
