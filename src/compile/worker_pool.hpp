#pragma once

#include <functional>
#include <future>
#include <memory>

#include "base/process.hpp"

namespace warpkiln::detail {

/// Runs tasks on up to `threads` threads, which exist only while there is work: those of the highest priority first,
/// and else in order. Tasks outlive the pool, so they must own what they use. Those that have not started when the
/// process exits are dropped.
class WorkerPool {
 public:
  explicit WorkerPool(unsigned threads);

  unsigned threads() const;
  /// The caller is a task of some pool, and so must not wait for another.
  static bool is_worker_thread();
  /// If no thread can be made, `task` runs on the caller's.
  template <class Task>
  auto submit(Task task, std::size_t priority = 0) {
    auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto future = packaged->get_future();
    post([packaged] { (*packaged)(); }, priority);
    return future;
  }

 private:
  struct Queue;
  void post(std::function<void()> task, std::size_t priority);

  std::shared_ptr<Queue> queue_;
};

}  // namespace warpkiln::detail
