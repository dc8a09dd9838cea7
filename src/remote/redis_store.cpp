#include "remote/object_store.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::string_view kReplace = R"lua(
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
return 1)lua";

class RedisStore final : public ObjectStore {
 public:
  explicit RedisStore(std::shared_ptr<RedisClient> redis) : redis_(std::move(redis)) {}

  std::optional<StoredObject> get(const std::string& name, Deadline deadline) override {
    RedisReply reply = redis_->run({"GET", redis_->key(name)}, deadline);
    if (!reply.text) return std::nullopt;
    return StoredObject{*std::move(reply.text)};
  }

  void put(const std::string& name, std::string_view bytes, Deadline deadline) override {
    const std::string key = redis_->key(name);
    const std::string ttl = std::to_string(redis_->address().ttl.count());
    redis_->run(ttl == "0" ? RedisCommand{"SET", key, bytes} : RedisCommand{"SET", key, bytes, "PX", ttl}, deadline);
  }

  bool replace(const std::string& name, const std::optional<StoredObject>& seen, std::string_view bytes,
               Deadline deadline) override {
    const std::string_view before = seen ? std::string_view(seen->bytes) : "";
    return redis_->run({"EVAL", kReplace, "1", redis_->key(name), before, bytes}, deadline).number == 1;
  }

 private:
  std::shared_ptr<RedisClient> redis_;
};

}  // namespace

std::unique_ptr<ObjectStore> redis_store(std::shared_ptr<RedisClient> redis) {
  return std::make_unique<RedisStore>(std::move(redis));
}

}  // namespace warpkiln::detail
