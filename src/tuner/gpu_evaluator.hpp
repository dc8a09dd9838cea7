#pragma once

#include <atomic>
#include <future>
#include <map>
#include <memory>

#include "base/stopwatch.hpp"
#include "tuner/checker.hpp"
#include "tuner/search.hpp"
#include "tuner/timer.hpp"

namespace warpkiln::detail {

/// Told when a config starts on the GPU, and given nothing when it has safely ended.
using GpuWatcher = std::function<void(const Params* running)>;

using Positions = std::vector<std::size_t>;

/// The workbench's plan, with `config` for the steps at `positions`.
Plan plan_with(const Workbench& bench, const Positions& positions, const Params& config);
/// Of a whole op. A stack, whose steps repeat, is run as a network runs it: with its weights packed beforehand.
Workbench::Runner whole_op_runner(Workbench& bench, Plan plan, const Positions& positions);

/// Tries configs for the steps at `positions` of a workbench's plan, which are one problem. The pool compiles ahead
/// while the GPU times. If one faults, it throws, since the context is then spoilt.
class GpuEvaluator final : public Evaluator {
 public:
  enum class Times { step, whole_op };

  GpuEvaluator(Workbench& bench, Checker& checker, Positions positions, Times times, bool unlimited,
               GpuWatcher watcher);
  ~GpuEvaluator() override;

  void prepare(std::span<const Params> configs) override;
  Timing time(const Params& config, int round) override;
  std::optional<std::string> check(const Params& config) override;
  double spent() const override;

 private:
  /// The reason for rejecting `config`, if `use` gives one or throws.
  std::string run(const Params& config, const std::function<std::string(const Plan&)>& use);

  Workbench& bench_;
  Checker& checker_;
  Positions positions_;
  Times times_;
  Step step_;
  bool unlimited_;
  GpuWatcher watcher_;
  Timer timer_;
  Stopwatch stopwatch_;
  std::map<std::string, std::future<void>> compiling_;
  std::shared_ptr<std::atomic<bool>> abandoned_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace warpkiln::detail
