#include "compile/worker_pool.hpp"

#include <atomic>
#include <map>
#include <utility>

namespace warpkiln::detail {

namespace {

using Tasks = std::multimap<std::size_t, std::function<void()>, std::greater<>>;

thread_local bool runs_tasks = false;

/// Tasks that `exit` leaves queued hold their engine, which holds the queue. Destroying them would break the promises
/// that other threads wait on, so they stay, and this keeps a host's leak checker from reporting the cycle.
void keep_reachable(const void* queue) {
  struct Link {
    const void* queue;
    Link* next;
  };
  static std::atomic<Link*> last{nullptr};
  auto* link = new Link{queue, nullptr};
  link->next = last.exchange(link);
}

}  // namespace

struct WorkerPool::Queue {
  explicit Queue(unsigned threads) : most_workers(threads) {}

  /// Empty when the caller, a worker, should end.
  std::function<void()> take() {
    const Lock lock(mutex);
    if (tasks.empty() || process_is_exiting()) {
      if (!tasks.empty()) keep_reachable(this);
      --workers;
      return nullptr;
    }
    return std::move(tasks.extract(tasks.begin()).mapped());
  }

  void work() {
    const ExitGuard guard;
    const bool nested = std::exchange(runs_tasks, true);
    while (const auto task = take()) task();
    runs_tasks = nested;
  }

  const unsigned most_workers;
  Mutex mutex;
  Tasks tasks;
  unsigned workers = 0;
  unsigned generation = fork_generation();
};

WorkerPool::WorkerPool(unsigned threads) : queue_(std::make_shared<Queue>(threads == 0 ? usable_cores() : threads)) {}

bool WorkerPool::is_worker_thread() { return runs_tasks; }

unsigned WorkerPool::threads() const { return queue_->most_workers; }

void WorkerPool::post(std::function<void()> task, std::size_t priority) {
  Tasks parents_tasks;
  {
    const Lock lock(queue_->mutex);
    if (queue_->generation != fork_generation()) {
      queue_->generation = fork_generation();
      queue_->workers = 0;
      parents_tasks.swap(queue_->tasks);
    }
    queue_->tasks.emplace(priority, std::move(task));
    if (queue_->workers == queue_->most_workers) return;
    ++queue_->workers;
  }
  if (!start_thread([queue = queue_] { queue->work(); })) queue_->work();
}

}  // namespace warpkiln::detail
