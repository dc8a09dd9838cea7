#include "tuner/tuner.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "cuda/cubin.hpp"
#include "cuda/trace.hpp"
#include "tuner/gpu_evaluator.hpp"
#include "tuner/provenance.hpp"

namespace warpkiln::detail {
namespace {

/// In a longer op, what launches gain by overlapping is lost in the drift of the clock.
constexpr double kShortOpUs = 200;

/// The trials of one search in the tuning store.
class Journal {
 public:
  Journal(TuningStore* store, std::string search) : store_(store), search_(std::move(search)) {}

  std::vector<Trial> read() const {
    std::vector<Trial> trials;
    if (store_ == nullptr) return trials;
    for (const auto& [config, outcome] : store_->trials(search_)) {
      const auto microseconds = parse_real(outcome);
      trials.push_back({parse_params(split(config, ' ')), microseconds.value_or(0), microseconds ? "" : outcome});
    }
    return trials;
  }

  /// Each save syncs the disk, so timings wait for a few more; a rejection does not.
  void add(const Trial& trial) {
    const bool rejected = !trial.rejection.empty();
    unsaved_.push_back(
        {format_params(trial.config), rejected ? trial.rejection : fmt::format("{}", trial.microseconds)});
    if (rejected || since_saved_.seconds() > 0.25) save();
  }

  void save() {
    if (store_ != nullptr && !unsaved_.empty()) store_->save_trials(search_, unsaved_);
    unsaved_.clear();
    since_saved_ = {};
  }

  void forget() const {
    if (store_ != nullptr) store_->forget_trials(search_);
  }

 private:
  TuningStore* store_;
  std::string search_;
  std::vector<TuningStore::Trial> unsaved_;
  Stopwatch since_saved_;
};

bool wants_tuning(Engine& engine, const Step& step, TuneRequest::Skip skip) {
  if (step.choice.match == Choice::Match::fixed) return false;
  if (skip == TuneRequest::Skip::nothing || !engine.is_settled(step)) return true;
  return skip == TuneRequest::Skip::own_records && step.choice.source != kOwnTuningSource;
}

TuningRecord start_record(const Step& step, const CallSlots& slots) {
  const KernelTemplate& kernel = step.space.kernel();
  TuningRecord record;
  record.kernel = kernel.name();
  record.gpu = step.space.target().gpu;
  record.sm = step.space.target().sm;
  record.statics = step.space.tuning_statics();
  record.template_hash = short_hash(kernel);
  for (std::size_t index = 0; index < kernel.manifest.schema.sizes.size(); ++index) {
    record.sizes[kernel.manifest.schema.sizes[index].name] =
        step.inputs.empty() ? slots[kFirstSizeSlot + index] : step.inputs[index].evaluate(slots.data());
  }
  return record;
}

std::string search_name(const TuningRecord& record, const TuneRequest& request) {
  const TuneOptions& options = request.options;
  return fmt::format("{}|{}|{} {} {} {}", record.key(), record.template_hash, static_cast<int>(options.timing),
                     static_cast<int>(options.data), options.tolerance.value_or(-1), request.exhaustive);
}

double time_whole_op(Workbench& bench, const Positions& positions, const Params& config) {
  constexpr double kEffortUs = 5000;
  return Timer(bench).measure(whole_op_runner(bench, plan_with(bench, positions, config), positions), kEffortUs);
}

TuneReport tune_step(Workbench& bench, Checker& checker, const Step& step, const Positions& positions,
                     const TuneRequest& request) {
  const Stopwatch stopwatch;
  const TraceRange range("tune", step.recipe.label.name);
  Engine& engine = bench.engine();
  TuneReport report{start_record(step, bench.slots()), {}};
  const std::string name = search_name(report.record, request);
  const auto candidate_name = [&](const Params& config) { return name + "|" + format_params(config); };
  std::vector<Params> configs = step.space.configs();
  report.configs = configs.size();

  Journal journal(engine.tuning_store(), name);
  SearchOptions options{request.exhaustive, journal.read()};
  for (auto each = configs.begin(); each != configs.end() && !request.condemned.empty(); ++each) {
    const auto condemned = request.condemned.find(candidate_name(*each));
    if (condemned != request.condemned.end())
      journal.add(options.known.emplace_back(Trial{*each, 0, condemned->second}));
  }
  options.fallback = step.space.default_config(step.sizes);
  std::set<std::string> tried;
  for (const Trial& trial : options.known) tried.insert(format_params(trial.config));
  options.on_trial = [&](const Trial& trial) {
    journal.add(trial);
    tried.insert(format_params(trial.config));
    if (request.on_progress)
      request.on_progress(fmt::format("{}: tried {} of {}", report.record.kernel, tried.size(), report.configs));
  };
  const GpuWatcher watcher = [&](const Params* running) {
    if (request.on_gpu) request.on_gpu(running != nullptr ? candidate_name(*running) : std::optional<std::string>());
  };
  try {
    GpuEvaluator alone(bench, checker, positions, GpuEvaluator::Times::step, request.exhaustive, watcher);
    report.search = search(std::move(configs), step.choice.config, alone, options);
    if (report.search.winner && bench.plan().steps.size() > 1 &&
        time_whole_op(bench, positions, report.search.winner->config) <
            kShortOpUs * static_cast<double>(positions.size())) {
      GpuEvaluator together(bench, checker, positions, GpuEvaluator::Times::whole_op, request.exhaustive, watcher);
      rematch(report.search, together);
    }
  } catch (const Error&) {
    journal.save();
    throw;
  }
  journal.forget();
  if (!report.search.winner) {
    const Trial& first = report.search.trials.at(0);
    fail(ErrorCode::driver, "no config of {} is right; mend the kernel. For example, {}: {}", report.record.kernel,
         format_params(first.config), first.rejection);
  }

  const Provenance provenance(engine);
  report.record.config = report.search.winner->config;
  report.record.microseconds = report.search.winner->microseconds;
  const Recipe winner = step.space.recipe(report.record.config);
  report.record.template_hash += "/" + machine_code_hash(engine.resolver().resolve(winner).artifact->cubin);
  report.record.driver = provenance.driver;
  report.record.nvrtc = provenance.nvrtc;
  report.record.time = provenance.time;
  report.whole_microseconds = bench.plan().steps.size() > 1 ? time_whole_op(bench, positions, report.record.config)
                                                            : report.record.microseconds;
  report.traffic = bench.traffic();
  try {
    engine.add_tuning_record(report.record);
  } catch (const Error& error) {
    engine.log().warn("{}. The tuning result, {}, lasts for this runtime alone", error.what(),
                      format_params(report.record.config));
  }
  report.seconds = stopwatch.seconds();
  return report;
}

}  // namespace

std::vector<TuneReport> tune(Engine& engine, const Problem& problem, const CallSlots& slots,
                             const TuneRequest& request) {
  const Plan plan = plan_for(problem, slots, {target_of(Driver::get().device_of(request.stream)), engine.book()});
  std::vector<TuneReport> reports;
  const auto wanted = [&](const Step& step) { return wants_tuning(engine, step, request.skip); };
  if (std::none_of(plan.steps.begin(), plan.steps.end(), wanted)) return reports;

  Workbench bench(engine, problem, slots, request.options, Workbench::Purpose::timing, request.stream);
  if (op_of(problem) == nullptr)
    bench.runner(bench.default_plan());  // So that only its run is watched, not its compile.
  if (request.on_gpu && op_of(problem) == nullptr) request.on_gpu(std::string(kReferenceRun));
  const auto checker = Checker::make(bench);
  if (request.on_gpu) request.on_gpu(std::nullopt);
  std::map<std::string, Positions> positions_by_key;
  for (std::size_t position = 0; position < plan.steps.size(); ++position)
    positions_by_key[start_record(plan.steps[position], bench.slots()).key()].push_back(position);
  for (std::size_t position = 0; position < plan.steps.size(); ++position) {
    const Positions& positions = positions_by_key.at(start_record(plan.steps[position], bench.slots()).key());
    if (positions.front() != position) continue;
    const Step step = bench.plan().steps[position];  // Earlier winners may have changed its incumbent.
    if (wanted(step)) reports.push_back(tune_step(bench, *checker, step, positions, request));
  }
  return reports;
}

std::vector<TuneResult> tune(Engine& engine, const Requests& requests) {
  std::vector<TuneResult> results;
  for (const auto& [problem, sizes, program, network] : requests) {
    if (!problem) continue;
    const CallSlots slots = problem->definition->typical_slots(problem->statics, sizes);
    for (const TuneReport& report : tune(engine, *problem, slots, {.options = engine.parts().tune_options})) {
      results.push_back(
          {report.record.kernel, problem->params(sizes), report.record.config, report.whole_microseconds});
    }
  }
  return results;
}

decltype(EngineParts::tune_on_demand) on_demand_tuner() {
  return [turn = std::make_shared<std::mutex>()](Engine& engine, const Problem& problem, const std::int64_t* call,
                                                 CUstream stream) {
    CallSlots slots{};
    std::copy_n(
        call,
        op_of(problem) != nullptr ? slots.size() : problem.definition->templates().front()->manifest.first_constant,
        slots.begin());
    const SizeValues sizes = sizes_in(problem, slots);
    // An empty call says nothing about its bucket.
    if (is_capturing(stream) || std::count(sizes.begin(), sizes.end(), 0) > 0) return false;
    const std::lock_guard lock(*turn);  // Two searches at once would spoil each other's timings.
    synchronise(stream);
    raise_reported_index();  // Or it would count against a candidate.
    try {
      for (const TuneReport& report :
           tune(engine, problem, slots,
                {.options = engine.parts().tune_options, .skip = TuneRequest::Skip::settled, .stream = stream})) {
        engine.log().info("tuned {} in {:.1f} s: {}", problem.describe(sizes), report.seconds,
                          format_params(report.record.config));
      }
    } catch (const Error& error) {
      if (!WorkStream(stream).is_healthy()) throw;
      engine.log().warn("{} was not tuned: {}", problem.describe(sizes), error.what());
    }
    return true;
  };
}

}  // namespace warpkiln::detail
