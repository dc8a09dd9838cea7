#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "remote/redis_client.hpp"

namespace warpkiln::detail {

/// What a worker says of a job. It is not signed, so it can only point to an entry that is, or explain a failure.
struct JobAnswer {
  enum class Outcome { done, compile_error, refused, set_aside };

  /// Throws a RemoteError if it is malformed.
  static JobAnswer parse(std::string_view text);
  std::string format() const;

  Outcome outcome = Outcome::done;
  std::string message{};
  Digest compiler_id{};
  std::string log{};  // These two are a compile error's.
  Strings options{};
};

/// The Redis stream through which hosts ask workers for kernels. Beside it each recipe has one key, which says that
/// its job is waiting and then holds the answer, so that any number of hosts make one job. Throws RemoteErrors.
class JobQueue {
 public:
  struct Status {
    std::string state;  // Empty if nobody has asked lately.
    bool has_workers = false;

    bool is_answered() const { return state.starts_with('{'); }
  };

  struct Job {
    std::string id;
    std::string recipe;  // What the host says that its id is.
    std::string text;
    std::int64_t deaths = 0;  // Workers that took it and fell silent.
  };

  struct Depth {
    std::int64_t jobs = 0;  // Waiting or running.
    std::int64_t set_aside = 0;
  };

  explicit JobQueue(std::shared_ptr<RedisClient> redis);

  Status status(const std::string& recipe);
  /// Does nothing if the state is no longer `seen`: another host has posted it.
  void post(const std::string& recipe, const std::string& seen, std::string_view job);

  /// Makes the stream and its consumer group if need be, and tells hosts that workers serve it.
  void open_for_work();
  /// Waits a moment for a job that no worker has had.
  std::optional<Job> next(const std::string& worker);
  /// A job whose worker has been silent for the address's `lease`.
  std::optional<Job> take_over(const std::string& worker);
  void keep_alive(const std::string& worker, const std::string& job_id);
  void finish(const Job& job, const JobAnswer& answer);
  /// For a worker that has no job left.
  void leave(const std::string& worker);
  Depth depth();

  std::string state_key(const std::string& recipe) const { return redis_->key("v1/jobs/" + recipe); }

 private:
  std::shared_ptr<RedisClient> redis_;
  std::string stream_;
  std::string set_aside_;
  std::string workers_;
};

}  // namespace warpkiln::detail
