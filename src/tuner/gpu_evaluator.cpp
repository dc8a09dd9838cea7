#include "tuner/gpu_evaluator.hpp"

#include <cmath>

#include "base/fail.hpp"

namespace warpkiln::detail {
namespace {

constexpr double kFirstEffortUs = 1000;
constexpr double kEffortGrowth = 2.7;

}  // namespace

Plan plan_with(const Workbench& bench, const Positions& positions, const Params& config) {
  std::map<std::size_t, Params> configs;
  for (const std::size_t position : positions) configs[position] = config;
  return bench.plan(std::move(configs));
}

Workbench::Runner whole_op_runner(Workbench& bench, Plan plan, const Positions& positions) {
  return positions.size() > 1 ? bench.prepared_runner(std::move(plan)) : bench.runner(std::move(plan));
}

GpuEvaluator::GpuEvaluator(Workbench& bench, Checker& checker, Positions positions, Times times, bool unlimited,
                           GpuWatcher watcher)
    : bench_(bench),
      checker_(checker),
      positions_(std::move(positions)),
      times_(times),
      step_(bench.plan().steps.at(positions_.front())),
      unlimited_(unlimited),
      watcher_(std::move(watcher)),
      timer_(bench) {}

GpuEvaluator::~GpuEvaluator() { *abandoned_ = true; }

double GpuEvaluator::spent() const {
  return unlimited_
             ? 0
             : stopwatch_.seconds() / std::max(std::chrono::duration<double>(bench_.options().budget).count(), 1e-9);
}

void GpuEvaluator::prepare(std::span<const Params> configs) {
  Engine& engine = bench_.engine();
  // A worker that waited for the pool could be waiting for itself.
  if (WorkerPool::is_worker_thread()) return;
  const Params fallback = step_.space.default_config(step_.sizes);
  for (const Params& config : configs) {
    // These two are timed whatever the budget, so the caller compiles them.
    if (config == step_.choice.config || config == fallback) continue;
    compiling_[format_params(config)] = engine.pool().submit(
        [self = engine.shared_from_this(), recipe = step_.space.recipe(config), abandoned = abandoned_] {
          if (!*abandoned) self->resolver().resolve(recipe, Driver::get().version);
        });
  }
}

std::string GpuEvaluator::run(const Params& config, const std::function<std::string(const Plan&)>& use) {
  std::string rejection;
  try {
    if (auto compile = compiling_.extract(format_params(config))) compile.mapped().get();
    const Plan plan = plan_with(bench_, positions_, config);
    bench_.engine().load(plan, bench_.stream().get());  // So that only its run is watched, not its compile.
    watcher_(&config);
    rejection = use(plan);
  } catch (const CompileError& error) {
    rejection = "it does not compile: " + error.log().substr(0, error.log().find('\n'));
  } catch (const Error& error) {
    if (error.code() == ErrorCode::missing_kernel) throw;
    rejection = error.what();
  }
  if (!bench_.stream().is_healthy()) {
    fail(ErrorCode::driver,
         "{} with {} faulted on the GPU, which spoils this process's context ({}). `warpkiln tune` survives such "
         "candidates",
         step_.recipe.label.name, format_params(config), rejection);
  }
  watcher_(nullptr);
  return rejection;
}

Evaluator::Timing GpuEvaluator::time(const Params& config, int round) {
  if (const auto compile = compiling_.find(format_params(config)); compile != compiling_.end()) {
    while (compile->second.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
      if (spent() >= 1) return {};
    }
  }
  Timing timing;
  timing.rejection = run(config, [&](const Plan& plan) {
    const Workbench::Runner runner = times_ == Times::step ? bench_.step_runner(plan, positions_.front())
                                                           : whole_op_runner(bench_, plan, positions_);
    timing.microseconds = timer_.measure(runner, kFirstEffortUs * std::pow(kEffortGrowth, round));
    bench_.engine().log().debug("{} with {}: {:.2f} us {}", step_.recipe.label.name, format_params(config),
                                timing.microseconds, times_ == Times::step ? "alone" : "for the whole op");
    // One that strays could have spoilt the inputs of the next.
    const auto breached = bench_.breached_guard();
    if (breached) bench_.reset_all();
    return breached ? "it wrote outside " + *breached : "";
  });
  return timing;
}

std::optional<std::string> GpuEvaluator::check(const Params& config) {
  std::string rejection = run(config, [&](const Plan& plan) {
    const Workbench::Runner runner = bench_.runner(plan);
    return checker_.check([&] { runner(0); }).fault;
  });
  return rejection.empty() ? std::optional<std::string>() : std::move(rejection);
}

}  // namespace warpkiln::detail
