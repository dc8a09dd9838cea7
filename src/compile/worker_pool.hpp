#pragma once

#include <chrono>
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
  /// Waits for what another thread is doing. If the caller is a task, its pool starts others in its place meanwhile.
  template <class Future>
  static void wait_for(const Future& future) {
    if (future.wait_for(std::chrono::seconds(0)) != std::future_status::ready) wait_aside([&] { future.wait(); });
  }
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
  static void wait_aside(const std::function<void()>& wait);
  void post(std::function<void()> task, std::size_t priority);

  std::shared_ptr<Queue> queue_;
};

}  // namespace warpkiln::detail
