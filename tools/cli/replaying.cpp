#include "replaying.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "deploy/workload.hpp"
#include "status_line.hpp"
#include "subject.hpp"

namespace warpkiln::cli {
namespace {

using Kind = Option::Kind;

bool exists(const std::string& word) {
  std::error_code absent;
  return fs::exists(word, absent);
}

bool is_parameter(const std::string& word) { return word.find('=') != std::string::npos && !exists(word); }

bool names_definition(const std::string& word) {
  return is_folder(word) || fs::path(word).filename() == "kernel.json" || (is_identifier(word) && !exists(word));
}

/// Only compiles take time, so they alone tell how much is left.
std::string progress_bar(std::size_t done, std::size_t total, std::size_t compiled, double seconds) {
  constexpr std::size_t kWidth = 30;
  std::string bar = fmt::format("[{:{}}] {}/{} kernels", std::string(kWidth * done / total, '#'), kWidth, done, total);
  if (compiled == 0 || done == total) return bar;
  const double left = seconds / static_cast<double>(compiled) * static_cast<double>(total - done);
  return fmt::format("{}, about {:.0f} s left", bar, left);
}

}  // namespace

Option templates_option() {
  return {"--templates", Kind::values, "DIR", "A template's folder, or a folder of them; wins over a record's copy"};
}

std::vector<Option> replay_options() {
  return {
      {"FILE", Kind::values, "", "Records and workloads; or a model, op or template, then its KEY=VALUE words", true},
      {"--arch", Kind::values, "SM",
       "GPUs to compile for, such as sm_90, or 80,90,compute_80 with PTX; default: the first one here"},
      templates_option(),
      {"-j,--jobs", Kind::value, "N", "Compiles at once; default: one for each core"},
      {"--only", Kind::value, "TEXT", "Only the problems and kernels whose description holds TEXT"},
      {"--shard", Kind::value, "I/N", "Only part I of N, counted from 0 or from 1; the parts never overlap"}};
}

Requests read_workloads(Invocation& invocation, const Strings& words) {
  Engine& engine = invocation.engine();
  for (const std::string& folder : invocation.values("--templates")) load_templates(engine, folder);
  Requests requests;
  for (auto word = words.begin(); word != words.end();) {
    const std::string& what = *word++;
    if (is_parameter(what)) reject("'{}' is not a file, and as a parameter it must follow an op or a template", what);
    Requests more;
    if (names_definition(what)) {
      const auto end = std::find_if_not(word, words.end(), is_parameter);
      more = read_named_requests(engine, what, {word, end});
      word = end;
    } else {
      more = read_requests(engine, what);
    }
    std::move(more.begin(), more.end(), std::back_inserter(requests));
  }
  if (requests.empty()) {
    reject("'{}' names no kernel; run the host with WARPKILN_RECORD set to make a record", join(words, "', '"));
  }
  return requests;
}

void narrow_replay(const Invocation& invocation, Replay& replay) {
  if (const auto only = invocation.value("--only"); only && replay.kernels.empty() && replay.failures.empty()) {
    reject("--only '{}' matches no problem or kernel; give a part of one, such as a name or K=128", *only);
  }
  const auto shard = invocation.value("--shard");
  if (!shard) return;
  const Strings parts = split(*shard, '/');
  const std::int64_t index = parts.size() == 2 ? parse_integer(parts[0]).value_or(-1) : -1;
  const std::int64_t count = parts.size() == 2 ? parse_integer(parts[1]).value_or(0) : 0;
  if (count < 1 || index < 0 || index > count)
    reject("--shard is '{}', but must be I/N with I up to N, such as 2/8", *shard);
  // Part N is part 0, so that job arrays may count from either.
  keep_shard(replay, static_cast<std::uint64_t>(index % count), static_cast<std::uint64_t>(count));
}

ReplayCounts run_replay(Engine& engine, Replay& replay,
                        const std::function<void(const Replay::Kernel&, const Resolved&)>& ready) {
  ReplayCounts counts;
  const Stopwatch stopwatch;
  StatusLine status;
  std::size_t done = 0;
  const auto show = [&](std::size_t finished, std::size_t compiled) {
    status.show(progress_bar(finished, replay.kernels.size(), compiled, stopwatch.seconds()));
  };
  if (!replay.kernels.empty()) show(0, 0);
  resolve_replay(engine, replay, [&](const Replay::Kernel& kernel, const Resolved& resolved) {
    if (resolved.artifact) {
      ++(resolved.origin == Origin::compiled ? counts.compiled : counts.cached);
      if (resolved.origin == Origin::remote) ++counts.remote;
      ready(kernel, resolved);
    }
    show(++done, counts.compiled);
  });
  std::sort(replay.failures.begin(), replay.failures.end());
  return counts;
}

Json replay_json(const Replay& replay, const ReplayCounts& counts, double seconds) {
  Json failures = Json::array();
  for (const auto& [request, arch, message] : replay.failures) {
    failures.push_back({{"problem", request}, {"arch", arch}, {"message", message}});
  }
  return {{"compiled", counts.compiled},      {"cached", counts.cached}, {"remote", counts.remote},
          {"failed", replay.failures.size()}, {"failures", failures},    {"seconds", seconds}};
}

std::string format_failures(const std::vector<ReplayFailure>& failures, std::string_view verdict) {
  std::string text;
  for (auto failure = failures.begin(); failure != failures.end();) {
    const auto next = std::find_if(failure, failures.end(), [&](const auto& other) { return other != *failure; });
    text += fmt::format("{}: {} on {}{}\n  {}\n", verdict, failure->request, failure->arch,
                        next - failure > 1 ? fmt::format(" ({} kernels)", next - failure) : "", failure->message);
    failure = next;
  }
  return text;
}

std::string replay_text(const Replay& replay, const ReplayCounts& counts, double seconds) {
  const std::string remote = counts.remote == 0 ? "" : fmt::format(" ({} from the remote)", counts.remote);
  return fmt::format("{}{} compiled, {} cached{}, {} failed in {:.1f} s\n", format_failures(replay.failures),
                     counts.compiled, counts.cached, remote, replay.failures.size(), seconds);
}

}  // namespace warpkiln::cli
