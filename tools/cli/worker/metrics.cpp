#include "worker/metrics.hpp"

#include <fmt/core.h>

namespace warpkiln::cli {

void WorkerMetrics::add_compile(double seconds) {
  const std::lock_guard lock(mutex_);
  for (std::size_t index = 0; index < kBounds.size(); ++index) {
    if (seconds <= kBounds[index]) ++compiles_within_[index];
  }
  ++compiles_;
  compile_seconds_ += seconds;
}

std::string WorkerMetrics::format() const {
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP warpkiln_worker_{0} {1}\n# TYPE warpkiln_worker_{0} {2}\n", name, help, type);
  };
  const auto sample = [&](std::string_view series, auto value) {
    text += fmt::format("warpkiln_worker_{} {}\n", series, value);
  };
  const auto single = [&](std::string_view name, const Number& value, std::string_view help) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    sample(name, value.load());
  };

  declare("jobs_total", "counter", "Jobs that this worker answered.");
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    sample(fmt::format("jobs_total{{outcome=\"{}\"}}", kOutcomes[index]), jobs[index].load());
  }
  single("takeovers_total", takeovers, "Jobs taken from a worker that fell silent.");
  single("remote_errors_total", remote_errors, "Requests to Redis that failed.");
  single("remote_up", remote_up, "1 while Redis answers.");
  single("running_jobs", running, "Jobs that this worker has in hand.");
  single("slots", slots, "Jobs that it can run at once.");
  single("confined", confined, "1 if jobs run under Landlock.");
  single("queue_jobs", queued, "Jobs waiting or running, over all workers.");
  single("set_aside_jobs", kept_aside, "Jobs in the stream of those set aside, which keeps the last 100.");

  declare("compile_seconds", "histogram", "Time that each job's process ran.");
  const std::lock_guard lock(mutex_);
  for (std::size_t index = 0; index < kBounds.size(); ++index) {
    sample(fmt::format("compile_seconds_bucket{{le=\"{}\"}}", kBounds[index]), compiles_within_[index]);
  }
  sample("compile_seconds_bucket{le=\"+Inf\"}", compiles_);
  sample("compile_seconds_sum", compile_seconds_);
  sample("compile_seconds_count", compiles_);
  return text;
}

}  // namespace warpkiln::cli
