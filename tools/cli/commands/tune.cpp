// The GPU is used by a child process alone. When a candidate faults or hangs, the child goes, the candidate is
// condemned, and a new child resumes from the saved trials.
#include <nlohmann/json.hpp>

#include "base/durations.hpp"
#include "base/fail.hpp"
#include "commands.hpp"
#include "measuring.hpp"
#include "remote/remote_tier.hpp"
#include "status_line.hpp"
#include "tuner/tuner.hpp"
#include "watched_child.hpp"

namespace warpkiln::cli {
namespace {

using Kind = Option::Kind;

Json describe(const SizedProblem& sized, const TuneReport& report) {
  Json result = describe_measurement(sized, report.record.kernel, report.record.config, report.whole_microseconds,
                                     report.traffic);
  result["kernel_microseconds"] = report.record.microseconds;
  const auto& incumbent = report.search.incumbent;
  result["incumbent"] =
      incumbent ? Json{{"config", to_json(incumbent->config)}, {"microseconds", incumbent->microseconds}} : Json();
  result["configs"] = report.configs;
  result["seconds"] = report.seconds;
  Json& candidates = result["candidates"] = Json::array();
  for (const Trial& trial : report.search.trials) {
    candidates.push_back({{"config", to_json(trial.config)},
                          {"microseconds", trial.microseconds > 0 ? Json(trial.microseconds) : Json()},
                          {"rejection", trial.rejection.empty() ? Json() : Json(trial.rejection)}});
  }
  return result;
}

std::string summarise(const Json& result) {
  std::string text =
      fmt::format("{}\n  {} {}: {:.1f} us", result["problem"].get<std::string>(), result["kernel"].get<std::string>(),
                  format_config(result["config"]), result["kernel_microseconds"].get<double>());
  if (const Json& incumbent = result["incumbent"]; !incumbent.is_null()) {
    text += incumbent["config"] == result["config"]
                ? ", as before"
                : fmt::format(", from {:.1f}", incumbent["microseconds"].get<double>());
  }
  text += fmt::format("; tried {} of {} in {:.1f} s\n", result["candidates"].size(), result["configs"].get<int>(),
                      result["seconds"].get<double>());
  for (const Json& candidate : result["candidates"]) {
    if (candidate["rejection"].is_null()) continue;
    text += fmt::format("  rejected {}: {}\n", format_config(candidate["config"]),
                        candidate["rejection"].get<std::string>());
  }
  return text;
}

class Supervisor {
 public:
  explicit Supervisor(Invocation& invocation)
      : invocation_(invocation),
        problems_(read_problems(invocation)),
        patience_(invocation.duration("--timeout", std::chrono::seconds(20))) {
    request_.options = read_measuring_options(invocation);
    request_.options.budget = invocation.duration("--budget", request_.options.budget);
    request_.exhaustive = invocation.has("--exhaustive");
    request_.skip =
        invocation.has("--force") || request_.exhaustive ? TuneRequest::Skip::nothing : TuneRequest::Skip::own_records;
  }

  Report run() {
    while (next_ < problems_.size()) {
      cause_.clear();
      const ChildEnd end = run_watched([&](const Watchdog& watchdog) { work(watchdog); },
                                       [&](std::string_view line) { receive(Json::parse(line)); }, patience_);
      if (fatal_) throw Error(*fatal_);
      if (!end.finished) recover(end);
    }
    text_ += save_html_report(invocation_, "Tuning", json_);
    return {json_, text_, json_["failures"].empty()};
  }

 private:
  void work(const Watchdog& watchdog) {
    const auto send = [&](const Json& message) { watchdog.send(dump(message)); };
    bool on_gpu = false;
    request_.on_gpu = [&](const std::optional<std::string>& candidate) {
      on_gpu = candidate.has_value();
      on_gpu ? watchdog.begin(*candidate) : watchdog.end();
    };
    request_.on_progress = [&](const std::string& status) { send({{"status", status}}); };
    try {
      send({{"gpu", describe_gpu()}});
    } catch (const Error& error) {
      return send({{"fatal", error.what()}, {"code", static_cast<int>(error.code())}});
    }
    for (std::size_t index = next_; index < problems_.size(); ++index) {
      const SizedProblem& sized = problems_[index];
      try {
        Json results = Json::array();
        for (const TuneReport& report : tune(invocation_.engine(), sized.problem, sized.slots(), request_)) {
          results.push_back(describe(sized, report));
        }
        if (RemoteTier* remote = invocation_.engine().remote()) remote->flush();
        send({{"results", results}});
      } catch (const Error& error) {
        const bool bad_input = problems_.size() == 1 && error.code() == ErrorCode::invalid_argument;
        if (bad_input) return send({{"fatal", error.what()}, {"code", static_cast<int>(error.code())}});
        send({{on_gpu ? "cause" : "failure", error.what()}});
        if (on_gpu) throw;
      }
    }
  }

  void receive(const Json& message) {
    if (message.contains("status")) {
      status_.show(
          fmt::format("Problem {} of {}, {}", next_ + 1, problems_.size(), message["status"].get<std::string>()));
    } else if (message.contains("gpu")) {
      json_.update(message["gpu"]);
    } else if (message.contains("fatal")) {
      fatal_.emplace(static_cast<ErrorCode>(message["code"].get<int>()), message["fatal"].get<std::string>());
    } else if (message.contains("cause")) {
      cause_ = message["cause"];
    } else if (message.contains("failure")) {
      give_up(message["failure"]);
    } else {
      accept(message["results"]);
    }
  }

  void accept(const Json& results) {
    const std::string problem = problems_[next_++].describe();
    if (results.empty()) {
      json_["skipped"].push_back(problem);
      text_ += problem + "\n  already tuned here (--force tunes again), or has nothing to tune\n";
    }
    for (const Json& result : results) {
      json_["results"].push_back(result);
      text_ += summarise(result);
    }
  }

  void give_up(const std::string& why) {
    const std::string problem = problems_[next_++].describe();
    json_["failures"].push_back({{"problem", problem}, {"message", why}});
    text_ += fmt::format("{}\n  FAILED: {}\n", problem, why);
  }

  void recover(const ChildEnd& end) {
    std::string what = fmt::format("ended its process with signal {}", end.signal);
    if (end.hung) {
      what = fmt::format("ran for over {} (--timeout)", format_duration(patience_));
    } else if (const std::size_t code = cause_.find("CUDA_ERROR"); !cause_.empty()) {
      what = code == std::string::npos ? "failed: " + cause_
                                       : "faulted with " + cause_.substr(code, cause_.find(' ', code) - code);
    }
    if (!end.activity || end.activity == kReferenceRun) {
      if (next_ < problems_.size()) give_up(fmt::format("{} {}", end.activity.value_or("the tuner"), what));
    } else if (!request_.condemned.emplace(*end.activity, "it " + what).second) {
      give_up("a candidate " + what);
    }
  }

  Invocation& invocation_;
  std::vector<SizedProblem> problems_;
  std::chrono::milliseconds patience_;
  TuneRequest request_;
  StatusLine status_;
  std::size_t next_ = 0;
  std::string cause_;  // Of the child's end, if it could tell.
  std::optional<Error> fatal_;
  Json json_{{"results", Json::array()}, {"skipped", Json::array()}, {"failures", Json::array()}};
  std::string text_;
};

}  // namespace

Command tune_command() {
  std::vector<Option> options = measuring_options();
  options.insert(options.end(),
                 {{"--budget", Kind::value, "TIME", "For each search; default: 15s"},
                  {"--timeout", Kind::value, "TIME", "A candidate that runs for longer has hung; default: 20s"},
                  {"--exhaustive", Kind::flag, "", "Time every config at length, with no budget"},
                  {"--force", Kind::flag, "", "Tune again what was already tuned here"},
                  {"-j,--jobs", Kind::value, "N", "Compiles at a time; default: one for each core"}});
  return {"tune",
          "Search on the GPU for the fastest right config, and save it among your tuning records",
          options,
          {"tune gated_gemm K=256 N=512 has_mask=true", "tune gated_gemm M=4096,65536,589824 --html tuning.html",
           "tune model.jsonl", "tune examples/scale T=f16 WIDTH=128 rows=100000"},
          [](Invocation& invocation) { return Supervisor(invocation).run(); }};
}

}  // namespace warpkiln::cli
