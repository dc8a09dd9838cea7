#include "engine/resolver.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/stopwatch.hpp"
#include "compile/worker_pool.hpp"
#include "cuda/cubin.hpp"
#include "record/job_format.hpp"
#include "remote/remote_tier.hpp"
#include "remote/unverified_tier.hpp"
#include "store/file_lock.hpp"

namespace warpkiln::detail {
namespace {

/// The link of what `code_of` gives for each part of `recipe`. Nothing if it gives null for any.
template <class CodeOf>
std::optional<Recipe> link_of_parts(const Recipe& recipe, const CodeOf& code_of) {
  std::vector<ArtifactPtr> objects;
  for (const Recipe& part : recipe.parts()) objects.push_back(code_of(part));
  if (std::ranges::count(objects, nullptr) != 0) return std::nullopt;
  return recipe.link_of(std::move(objects));
}

/// What `look_up` gives for the link of what it gives for the parts.
template <class LookUp>
ArtifactPtr look_up_link(const Recipe& recipe, const LookUp& look_up) {
  const auto link = link_of_parts(recipe, look_up);
  return link ? look_up(*link) : nullptr;
}

}  // namespace

Resolver::Resolver(const Settings& settings, Log& log, Compiler& compiler, const std::vector<Tier*>& read_only,
                   DiskCache* cache, RemoteTier* remote)
    : settings_(settings),
      log_(log),
      compiler_(compiler),
      cache_(cache),
      remote_(remote),
      tiers_{&memory_},
      writable_{&memory_} {
  tiers_.insert(tiers_.end(), read_only.begin(), read_only.end());
  if (cache_ == nullptr) return;
  tiers_.push_back(cache_);
  writable_.push_back(cache_);
  if (!settings_.trusted_keys.empty() || (remote_ != nullptr && remote_->checks_signatures())) return;
  unverified_ = std::make_unique<UnverifiedTier>(*cache_);
  tiers_.push_back(unverified_.get());
  writable_.push_back(unverified_.get());
}

bool Resolver::can_compile() { return settings_.compile != CompileMode::off && compiler_.search().toolkit; }

std::string Resolver::why_not_compile(const Recipe& recipe) {
  if (recipe.program.sources->is_outline()) return "it was taken from a bundle, which holds no source";
  return settings_.compile == CompileMode::off ? "WARPKILN_COMPILE is off" : compiler_.search().failure;
}

Query Resolver::query_for(const Recipe& recipe, int driver_version) {
  const std::optional<Digest> own = compiler_.identity(recipe);
  return {recipe.id,
          own,
          !own || !can_compile(recipe),
          driver_version,
          recipe.program.sources.get(),
          [this, &recipe](const Artifact& artifact) { return compiler_.would_make(recipe, artifact); }};
}

/// Version 1 of the stores holds the kernel of `-rdc=true` unlinked. It serves as it did, where nothing can be linked.
ArtifactPtr Resolver::peek_unlinked(const Recipe& recipe, int driver_version) {
  if (can_compile(recipe) || !recipe.program.linked.empty() || !recipe.program.libraries.empty()) return nullptr;
  const ArtifactPtr object = peek(recipe.parts().front(), driver_version);
  return object && is_cubin(object->cubin) ? object : nullptr;
}

ArtifactPtr Resolver::peek(const Recipe& recipe, int driver_version) {
  if (recipe.has_parts()) {
    const ArtifactPtr linked = look_up_link(recipe, [&](const Recipe& each) { return peek(each, driver_version); });
    return linked ? linked : peek_unlinked(recipe, driver_version);
  }
  const Query query = query_for(recipe, driver_version);
  for (Tier* tier : tiers_) {
    if (ArtifactPtr artifact = tier->find(query)) return artifact;
  }
  return nullptr;
}

std::optional<Resolved> Resolver::find(const Recipe& recipe, int driver_version) {
  if (recipe.has_parts()) {
    const auto link = link_of_parts(
        recipe, [&](const Recipe& part) { return find(part, driver_version).value_or(Resolved()).artifact; });
    if (auto found = link ? find(*link, driver_version) : std::nullopt) return found;
    const ArtifactPtr object = peek_unlinked(recipe, driver_version);
    return object ? std::optional(Resolved{object}) : std::nullopt;
  }
  if (auto found = find_among(tiers_, recipe, driver_version)) return found;
  const ArtifactPtr artifact = cache_ == nullptr ? nullptr : compiler_.find_unaffected(recipe, *cache_);
  if (!artifact || !query_for(recipe, driver_version).loadable(artifact->compiler_version)) return std::nullopt;
  keep(recipe, artifact, cache_);
  count(&Counters::cache_hits);
  return Resolved{artifact, Origin::cache};
}

std::optional<Resolved> Resolver::find_among(const std::vector<Tier*>& tiers, const Recipe& recipe,
                                             int driver_version) {
  const Query query = query_for(recipe, driver_version);
  for (Tier* tier : tiers) {
    const ArtifactPtr artifact = tier->find(query);
    if (!artifact) continue;
    const Origin origin = tier->origin();
    if (origin != Origin::memory) memory_.put(recipe, artifact);
    const auto hits = origin == Origin::bundle ? &Counters::bundle_hits : &Counters::cache_hits;
    count(origin == Origin::memory ? &Counters::memory_hits : hits);
    log_.debug("{} came from the {} tier", recipe.label.name, origin_name(origin));
    return Resolved{artifact, origin};
  }
  return std::nullopt;
}

ArtifactPtr Resolver::on_disk(const Recipe& recipe) {
  if (cache_ == nullptr) return nullptr;
  if (recipe.has_parts()) return look_up_link(recipe, [&](const Recipe& each) { return on_disk(each); });
  const Query query = query_for(recipe, 0);
  const ArtifactPtr artifact = cache_->find(query);
  return artifact || !unverified_ ? artifact : unverified_->find(query);
}

Resolved Resolver::resolve(const Recipe& recipe, int driver_version) {
  if (auto found = find(recipe, driver_version)) return *std::move(found);
  return resolve_miss(recipe, driver_version);
}

void Resolver::fail_as_absent(const Recipe& recipe) {
  fail(ErrorCode::missing_kernel, "no bundle or cache has the kernel {} for {}, and it cannot be compiled: {}{}",
       trim(fmt::format("{} {} {}", recipe.label.name, recipe.label.shape, recipe.label.dtype)), recipe.arch.name(),
       why_not_compile(recipe), remote_ != nullptr ? "\n  " + remote_->why_missing(recipe.id) : "");
}

std::optional<Recipe> Resolver::ptx_for_newer_gpu(const Recipe& recipe) {
  constexpr int kKnownToEveryNvrtc = 90;
  const Arch& arch = recipe.arch;
  if (arch.sm <= kKnownToEveryNvrtc || arch.specific || arch.family || !can_compile(recipe)) return std::nullopt;
  const std::vector<int> known = compiler_.nvrtc(arch.sm).sms;
  const auto later = std::ranges::upper_bound(known, arch.sm);
  if (later == known.begin() || *std::prev(later) == arch.sm) return std::nullopt;
  log_.warn_once(
      "newer GPU",
      "this NVRTC does not know {}, so the driver compiles its PTX for sm_{}; a newer NVRTC may give faster kernels",
      arch.name(), *std::prev(later));
  return recipe.as_ptx(*std::prev(later));
}

Resolved Resolver::resolve_miss(const Recipe& recipe, int driver_version) {
  const auto find_or_make = [&](const Recipe& other) {
    auto found = other.has_parts() ? std::nullopt : find_among(writable_, other, driver_version);
    return found ? *std::move(found) : resolve_miss(other, driver_version);
  };
  if (const auto ptx = driver_version != 0 ? ptx_for_newer_gpu(recipe) : std::nullopt) return find_or_make(*ptx);
  if (recipe.has_parts()) {
    return find_or_make(link_of_parts(recipe, [&](const Recipe& part) { return find_or_make(part).artifact; }).value());
  }
  if (remote_ != nullptr) return compile_once(recipe, driver_version);
  count(&Counters::misses);
  if (!can_compile(recipe)) fail_as_absent(recipe);
  if (recipe.stage != Recipe::Stage::link) compiler_.start_ahead(recipe);
  return compile_once(recipe, driver_version);
}

Resolved Resolver::compile_once(const Recipe& recipe, int driver_version) {
  const std::pair key(fork_generation(), recipe.instance());
  std::packaged_task<Resolved()> task([&] { return compile_locked(recipe, driver_version); });
  std::shared_future<Resolved> result;
  bool first = false;
  {
    const Lock lock(mutex_);
    const auto entry = compiling_.try_emplace(key, task.get_future());
    result = entry.first->second;
    first = entry.second;
  }
  if (!first) {
    WorkerPool::wait_for(result);
    // The other thread's files may differ where only the compile could tell.
    const ArtifactPtr artifact = result.get().artifact;
    return query_for(recipe, 0).fits(*artifact) ? Resolved{artifact, Origin::memory}
                                                : compile_locked(recipe, driver_version);
  }
  task();
  const Lock lock(mutex_);
  compiling_.erase(key);
  return result.get();
}

Resolved Resolver::compile_locked(const Recipe& recipe, int driver_version) {
  std::optional<FileLock> lock;
  if (const auto file = cache_ != nullptr ? cache_->lock_file() : std::nullopt) {
    lock.emplace(*file, Artifact::cache_key(recipe.id, compiler_.identity(recipe).value_or(Digest())).prefix(),
                 settings_.compile_wait);
    if (lock->timed_out()) log_.info("another process is slow to compile {}; compiling it here", recipe.label.name);
  }
  // Another thread or process may have finished it since the first look.
  if (auto found = find_among(writable_, recipe, driver_version)) return *std::move(found);
  if (remote_ != nullptr) return resolve_remotely(recipe, driver_version);
  return {compile_and_keep(recipe).artifact, Origin::compiled};
}

ArtifactPtr Resolver::find_remotely(const Recipe& recipe, int driver_version) {
  if (recipe.has_parts())
    return look_up_link(recipe, [&](const Recipe& each) { return find_remotely(each, driver_version); });
  const Query query = query_for(recipe, driver_version);
  if (ArtifactPtr artifact = remote_->find(query)) return artifact;
  const auto released = query.any_compiler ? std::nullopt : compiler_.released_identity(recipe);
  return released ? remote_->find({recipe.id, released, false, driver_version}) : nullptr;
}

ArtifactPtr Resolver::ask_workers(const Recipe& recipe, int driver_version) {
  constexpr int kMostRounds = 8;
  const SourceSet& sources = *recipe.program.sources;
  for (int round = 0; round < kMostRounds; ++round) {
    ArtifactPtr artifact = remote_->ask_workers(
        recipe, [&] { return format_job(recipe); }, driver_version);
    if (!artifact) fail_as_absent(recipe);
    if (!artifact->reads || artifact->reads->hold_in(sources)) return artifact;
    // The toolkit's headers looked for files that this host has and the job lacked.
    if (!artifact->reads->claim_shadows(sources)) break;
  }
  fail(ErrorCode::missing_kernel,
       "{} reads files of yours that only a compile can find, so a worker cannot be sent them all; prewarm it where "
       "there "
       "is a compiler",
       recipe.label.name);
}

Resolved Resolver::resolve_remotely(const Recipe& recipe, int driver_version) {
  if (const ArtifactPtr artifact = find_remotely(recipe, driver_version)) return keep_remote(recipe, artifact);
  count(&Counters::misses);
  if (!can_compile(recipe)) {
    const bool suits_workers =
        recipe.stage == Recipe::Stage::whole && !recipe.arch.is_ptx && !recipe.program.sources->is_outline();
    if (settings_.compile == CompileMode::off || !suits_workers) fail_as_absent(recipe);
    return keep_remote(recipe, ask_workers(recipe, driver_version));
  }
  const Query query = query_for(recipe, driver_version);
  Turn turn = remote_->take_turn(query);
  if (turn.artifact && query.fits(*turn.artifact) && query.is_own(*turn.artifact))
    return keep_remote(recipe, turn.artifact);
  Compiler::Compiled compiled;
  try {
    compiled = compile_and_keep(recipe);
  } catch (const Error&) {
    remote_->end_turn(nullptr, std::move(turn.lease));
    throw;
  }
  remote_->end_turn(compiled.may_be_stored ? compiled.artifact : nullptr, std::move(turn.lease));
  return {compiled.artifact, Origin::compiled};
}

void Resolver::keep(const Recipe& recipe, const ArtifactPtr& artifact, Tier* disk) {
  memory_.put(recipe, artifact);
  if (disk == nullptr) return;
  disk->put(recipe, artifact);
  compiler_.make_room_for_kernels();
}

Resolved Resolver::keep_remote(const Recipe& recipe, const ArtifactPtr& artifact) {
  keep(recipe, artifact, remote_->checks_signatures() ? cache_ : unverified_.get());
  count(&Counters::remote_hits);
  log_.debug("{} came from the remote tier", recipe.label.name);
  return {artifact, Origin::remote};
}

Compiler::Compiled Resolver::compile_and_keep(const Recipe& recipe) {
  const Stopwatch stopwatch;
  const auto finish = [&](std::uint64_t Counters::*outcome) {
    const Lock lock(mutex_);
    ++(counters_.*outcome);
    counters_.compile_seconds += stopwatch.seconds();
  };
  Compiler::Compiled compiled;
  try {
    compiled = compiler_.compile(recipe);
  } catch (const Error&) {
    finish(&Counters::compile_failures);
    throw;
  }
  finish(&Counters::compiles);
  log_.info("compiled {} for {} in {:.0f} ms", recipe.label.name, recipe.arch.name(), 1e3 * stopwatch.seconds());
  keep(recipe, compiled.artifact, compiled.may_be_stored ? cache_ : nullptr);
  return compiled;
}

void Resolver::count(std::uint64_t Counters::*counter) {
  const Lock lock(mutex_);
  ++(counters_.*counter);
}

Counters Resolver::counters() const {
  const Lock lock(mutex_);
  return counters_;
}

}  // namespace warpkiln::detail
