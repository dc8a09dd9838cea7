#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "remote/redis_client.hpp"

namespace warpkiln::detail {

struct StoredObject {
  std::string bytes;
  std::string etag{};
};

/// Named blobs on a server. Every failure is a RemoteError.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  virtual std::optional<StoredObject> get(const std::string& name, Deadline deadline) = 0;
  /// The server may drop the object after the address's `ttl`.
  virtual void put(const std::string& name, std::string_view bytes, Deadline deadline) = 0;
  /// Stores it for good, unless it has changed since `get` gave `seen`; then false.
  virtual bool replace(const std::string& name, const std::optional<StoredObject>& seen, std::string_view bytes,
                       Deadline deadline) = 0;
};

std::unique_ptr<ObjectStore> redis_store(std::shared_ptr<RedisClient> redis);
/// For S3 too.
std::unique_ptr<ObjectStore> http_store(const RemoteAddress& address);

}  // namespace warpkiln::detail
