#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "command.hpp"
#include "remote/job_queue.hpp"

/// Each job is compiled by a new run of this program, which has the job on its standard input and nothing else: none
/// of the worker's memory, variables or descriptors.
namespace warpkiln::cli {

inline constexpr std::string_view kJobArgument = "--compile-job";

struct JobLimits {
  fs::path nvrtc;
  std::chrono::milliseconds time;
  std::uint64_t memory;
  bool confined;
};

struct JobResult {
  std::optional<Artifact> artifact{};  // As the child describes it.
  JobAnswer failure{};                 // When there is no artifact.
  bool crashed = false;                // It ended with no answer, perhaps through no fault of the job.
};

/// The worker's side. Throws if no process can be started.
JobResult run_job_process(std::string_view job, const JobLimits& limits);

/// The child's `main`, given the words after `kJobArgument`.
int job_process_main(const Strings& words);

}  // namespace warpkiln::cli
