#pragma once

#include <string>
#include <vector>

#include "command.hpp"
#include "warpkiln/tuning.hpp"

/// What `bench` and `tune` share.
namespace warpkiln::cli {

struct SizedProblem {
  Problem problem;
  SizeValues sizes;

  std::string describe() const { return problem.describe(sizes); }
  CallSlots slots() const { return problem.definition->typical_slots(problem.statics, sizes); }
};

/// `WHAT`, `PARAMS` and the options of timing and reporting.
std::vector<Option> measuring_options();
TuneOptions read_measuring_options(const Invocation& invocation);
/// From a name or folder with parameters that may be lists and ranges, or from a record or workload file.
std::vector<SizedProblem> read_problems(Invocation& invocation);

/// The opening fields of a JSON report: the card, and its ceilings.
Json describe_gpu();
/// One of a report's `results`. `traffic` stands in for the byte count that only an op declares.
Json describe_measurement(const SizedProblem& sized, const std::string& kernel, const Params& config,
                          double microseconds, double traffic);
double floor_microseconds(const Json& document, const Json& result);
/// A JSON object as `a=1 b=2`.
std::string format_config(const Json& config);
/// Writes the file that `--html` names, if any, and returns a line that says so.
std::string save_html_report(const Invocation& invocation, std::string_view title, const Json& document);

}  // namespace warpkiln::cli
