#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "remote/remote_cache.hpp"

namespace warpkiln::detail {

/// The right to compile one key, across machines. A thread renews it, so it lapses soon after its process dies or
/// stops. Nothing but work is lost if two hold it.
class Lease {
 public:
  /// Null if another holds it. Throws a RemoteError.
  static std::shared_ptr<Lease> try_take(const std::shared_ptr<RedisClient>& redis, const Digest& cache_key);

  struct Claim;
  explicit Lease(std::shared_ptr<Claim> claim);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  /// Stops renewing, and does not wait for the server.
  ~Lease();

  /// Lets the next one in now, rather than when it lapses. Throws a RemoteError.
  void release();

 private:
  std::shared_ptr<Claim> claim_;
};

/// What waiting for the lease came to: another's artifact, or the lease, or with neither that the wait ran out.
struct Turn {
  ArtifactPtr artifact{};
  std::shared_ptr<Lease> lease{};
};

/// Waits for at most the address's `wait`. Throws a RemoteError.
Turn await_turn(RemoteCache& remote, const Digest& recipe_id, const Digest& compiler_id);

/// Sleeps between two looks at something that has been awaited since `start`: for longer as time passes, up to a
/// second, and never in step with other hosts.
void pause_between_polls(Deadline start, Deadline end);

/// Differs between calls, processes and machines.
std::string unique_token();

}  // namespace warpkiln::detail
