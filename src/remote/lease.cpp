#include "remote/lease.hpp"

#include <random>
#include <thread>

namespace warpkiln::detail {
namespace {

using namespace std::chrono_literals;

// A command may arrive twice, so one's own lease can be taken again.
constexpr std::string_view kTake = R"lua(
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1)lua";
constexpr std::string_view kRenew =
    "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('PEXPIRE', KEYS[1], ARGV[2])";
constexpr std::string_view kRelease = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])";

}  // namespace

struct Lease::Claim {
  bool run(std::string_view script) const {
    return redis->run({"EVAL", script, "1", key, token, std::to_string(redis->address().lease.count())}).number == 1;
  }

  void keep_renewing() const {
    const auto interval = redis->address().lease / 3;
    for (Deadline next = deadline_in(interval); held && !process_is_exiting(); std::this_thread::sleep_for(20ms)) {
      if (!has_passed(next)) continue;
      next = deadline_in(interval);
      try {
        if (!run(kRenew)) return;
      } catch (const std::exception&) {
        return;  // It lapses, and at worst another machine compiles too.
      }
    }
  }

  std::shared_ptr<RedisClient> redis;
  std::string key;
  std::string token = unique_token();
  std::atomic<bool> held{true};
};

std::shared_ptr<Lease> Lease::try_take(const std::shared_ptr<RedisClient>& redis, const Digest& cache_key) {
  auto claim = std::make_shared<Claim>();
  claim->redis = redis;
  claim->key = redis->key("v1/leases/" + cache_key.hex());
  return claim->run(kTake) ? std::make_shared<Lease>(std::move(claim)) : nullptr;
}

Lease::Lease(std::shared_ptr<Claim> claim) : claim_(std::move(claim)) {
  start_thread([shared = claim_] { shared->keep_renewing(); });
}

Lease::~Lease() { claim_->held = false; }

void Lease::release() {
  if (claim_->held.exchange(false)) claim_->run(kRelease);
}

Turn await_turn(RemoteCache& remote, const Digest& recipe_id, const Digest& compiler_id) {
  const Deadline start = deadline_in(0ms);
  const Deadline end = deadline_in(remote.address().wait);
  while (true) {
    // In this order, since the last holder uploads and then lets go.
    const auto lease = Lease::try_take(remote.redis(), Artifact::cache_key(recipe_id, compiler_id));
    if (ArtifactPtr artifact = remote.find_sound(recipe_id, compiler_id)) {
      if (lease) lease->release();
      return {std::move(artifact)};
    }
    if (lease || has_passed(end) || process_is_exiting()) return {nullptr, lease};
    pause_between_polls(start, end);
  }
}

void pause_between_polls(Deadline start, Deadline end) {
  const auto waited = std::chrono::duration_cast<std::chrono::milliseconds>(deadline_in(0ms) - start);
  const std::chrono::milliseconds longest = std::clamp<std::chrono::milliseconds>(waited / 4, 10ms, 1s);
  const auto pause = longest - longest * (std::random_device()() % 100) / 200;
  std::this_thread::sleep_for(std::min(pause, time_left(end)));
}

std::string unique_token() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

}  // namespace warpkiln::detail
