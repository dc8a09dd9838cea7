#pragma once

#include <memory>
#include <optional>
#include <string>

#include "remote/envelope.hpp"
#include "remote/object_store.hpp"
#include "store/tier.hpp"
#include "tuning/record.hpp"

namespace warpkiln::detail {

/// Kernels and tuning tables on a server. Each call ends within the address's timeout, or one for each write, and
/// throws a RemoteError if it fails. What to do then is the caller's business.
class RemoteCache {
 public:
  /// Connects to nothing yet.
  RemoteCache(RemoteAddress address, Keyring keys);

  const RemoteAddress& address() const { return address_; }
  const Keyring& keys() const { return keys_; }
  /// Null unless the server is Redis.
  const std::shared_ptr<RedisClient>& redis() const { return redis_; }

  /// Asks for an object that need not exist.
  void probe();

  /// Null if it has none.
  ArtifactPtr find(const Query& query);
  void put(const Artifact& artifact);
  /// Leads hosts with no compiler to an artifact that is there already.
  void point_to(const Artifact& artifact);
  /// As `find`, but an entry that is not acceptable counts as absent, so that the caller replaces it.
  ArtifactPtr find_sound(const Digest& recipe_id, const Digest& compiler_id);

  /// Still in its envelope, so that a copy can be kept and checked again.
  std::optional<std::string> sealed_tuning(const std::string& kernel, int sm);
  TuningRecords open_tuning(const std::string& kernel, int sm, std::string_view envelope) const;
  /// Merges records of one template and SM into its table. Of two with one key, the later stays.
  void merge_tuning(const TuningRecords& records);

 private:
  ArtifactPtr fetch(const Digest& recipe_id, const Digest& compiler_id, Deadline deadline);
  TuningRecords records_to_keep(const std::string& kernel, int sm, const std::string& envelope) const;
  Deadline deadline() const { return deadline_in(address_.timeout); }

  RemoteAddress address_;
  Keyring keys_;
  std::shared_ptr<RedisClient> redis_;
  std::unique_ptr<ObjectStore> store_;
};

}  // namespace warpkiln::detail
