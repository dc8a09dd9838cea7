#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/stopwatch.hpp"
#include "commands.hpp"
#include "remote/remote_tier.hpp"
#include "replaying.hpp"
#include "subject.hpp"

namespace warpkiln::cli {
namespace {

/// Sees that the remote has what was here before, and what an upload missed. Returns how many it still lacks.
std::size_t fill_remote(Engine& engine, const std::vector<std::pair<const Replay::Kernel*, Origin>>& kernels) {
  RemoteTier& remote = *engine.remote();
  remote.flush();
  std::vector<std::future<bool>> shared;
  for (const auto& [kernel, origin] : kernels) {
    if (origin == Origin::remote) continue;
    shared.push_back(engine.pool().submit([&engine, &remote, recipe = &kernel->recipe] {
      const ArtifactPtr artifact = engine.resolver().on_disk(*recipe);
      return !artifact || remote.share(*artifact);
    }));
  }
  return static_cast<std::size_t>(std::count_if(shared.begin(), shared.end(), [](auto& one) { return !one.get(); }));
}

Report prewarm(Invocation& invocation) {
  invocation.options().compile = CompileMode::on;
  Engine& engine = invocation.engine_with_cache();
  const Stopwatch stopwatch;
  const Requests requests = read_workloads(invocation, invocation.values("FILE"));
  Replay replay =
      plan_replay(engine, requests, read_targets(invocation), engine.book(), invocation.value("--only").value_or(""));
  narrow_replay(invocation, replay);

  std::vector<std::pair<const Replay::Kernel*, Origin>> for_cache;
  ReplayCounts counts = run_replay(engine, replay, [&](const Replay::Kernel& kernel, const Resolved& resolved) {
    if (resolved.origin != Origin::bundle) for_cache.emplace_back(&kernel, resolved.origin);
  });
  // A host goes on when its cache is full or read-only, but here keeping the kernels is the whole job.
  for (const auto& [kernel, origin] : for_cache) {
    if (engine.resolver().on_disk(kernel->recipe)) continue;
    --(origin == Origin::compiled ? counts.compiled : counts.cached);
    if (origin == Origin::remote) --counts.remote;
    replay.failures.push_back({kernel->request, Arch{kernel->recipe.arch.sm}.name(),
                               "the cache did not keep it; check that WARPKILN_CACHE_DIR can be written, and that "
                               "WARPKILN_CACHE_MAX_SIZE holds the whole workload"});
  }
  const RemoteTier* remote = engine.remote();
  const std::string no_uploads = remote != nullptr ? remote->why_no_uploads() : "";
  const bool uploads = remote != nullptr && no_uploads.empty();
  const std::size_t not_uploaded = uploads ? fill_remote(engine, for_cache) : 0;

  const double seconds = stopwatch.seconds();
  Json json = replay_json(replay, counts, seconds);
  std::string text = replay_text(replay, counts, seconds);
  if (uploads) json["not_uploaded"] = not_uploaded;
  if (not_uploaded > 0) text += fmt::format("{} did not reach the remote; run this again to send them\n", not_uploaded);
  if (!no_uploads.empty()) text += fmt::format("Nothing was uploaded: {}\n", no_uploads);
  return {json, text, replay.failures.empty()};
}

}  // namespace

Command prewarm_command() {
  return {"prewarm",
          "Compile into the cache all that records or workload files can need; needs no GPU, and resumes if run again",
          replay_options(),
          {"prewarm record.jsonl --arch 80,90", "prewarm examples/workloads/alphafold3.json --arch sm_90 --shard 2/8",
           "prewarm gated_gemm K=128 N=128..512:128 dtype=bf16,f32 --arch sm_90"},
          prewarm};
}

}  // namespace warpkiln::cli
