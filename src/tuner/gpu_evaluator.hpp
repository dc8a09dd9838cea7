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

/// Tries configs for the step at `position` of a workbench's plan: the pool compiles ahead while the GPU times.
/// If one faults, it throws, since the context is then spoilt.
class GpuEvaluator final : public Evaluator {
 public:
  enum class Times { step, whole_op };

  GpuEvaluator(Workbench& bench, Checker& checker, std::size_t position, Times times, bool unlimited,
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
  std::size_t position_;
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
