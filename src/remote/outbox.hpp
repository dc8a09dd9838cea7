#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace warpkiln::detail {

/// Runs uploads off the caller's thread, on one that exists only while some are waiting. When it is destroyed, or the
/// process exits, those that are left get one more try, for at most `patience` in all.
class Outbox {
 public:
  /// Returns false, without waiting long, to be called again later. It must not throw.
  using Task = std::function<bool()>;

  explicit Outbox(std::chrono::milliseconds patience);
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox();

  /// False if too much is waiting already.
  bool post(Task task, std::size_t bytes);
  /// Waits until each task has been tried, for at most `patience`.
  void flush();

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
};

}  // namespace warpkiln::detail
