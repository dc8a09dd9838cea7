#include "compile/worker_pool.hpp"

#include <atomic>
#include <condition_variable>
#include <map>
#include <utility>

namespace warpkiln::detail {

namespace {

using Tasks = std::multimap<std::size_t, std::function<void()>, std::greater<>>;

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

struct WorkerPool::Queue : std::enable_shared_from_this<Queue> {
  explicit Queue(unsigned threads) : most_workers(threads) {}

  /// Empty when the caller, a worker, should end.
  std::function<void()> take() {
    const Lock lock(mutex);
    if (tasks.empty() || process_is_exiting() || workers + resuming > most_workers) {
      if (!tasks.empty() && process_is_exiting()) keep_reachable(this);
      --workers;
      has_room->notify_one();
      return nullptr;
    }
    return std::move(tasks.extract(tasks.begin()).mapped());
  }

  void work() {
    const ExitGuard guard;
    Queue* outer = std::exchange(of_this_thread, this);
    while (const auto task = take()) task();
    of_this_thread = outer;
  }

  /// Under the lock. If a task could start now, it counts the worker that the caller must then start.
  bool count_new_worker() {
    if (tasks.empty() || workers + resuming >= most_workers) return false;
    ++workers;
    return true;
  }

  bool start_worker() {
    return start_thread([queue = shared_from_this()] { queue->work(); });
  }

  static inline thread_local Queue* of_this_thread = nullptr;

  const unsigned most_workers;
  Mutex mutex;
  Tasks tasks;
  unsigned workers = 0;   // Those that are waiting do not count.
  unsigned resuming = 0;  // Those that have waited, and need a place again. They come before new tasks.
  std::unique_ptr<std::condition_variable_any> has_room = std::make_unique<std::condition_variable_any>();
  unsigned generation = fork_generation();
};

WorkerPool::WorkerPool(unsigned threads) : queue_(std::make_shared<Queue>(threads == 0 ? usable_cores() : threads)) {}

bool WorkerPool::is_worker_thread() { return Queue::of_this_thread != nullptr; }

void WorkerPool::wait_aside(const std::function<void()>& wait) {
  Queue* queue = Queue::of_this_thread;
  if (queue == nullptr) return wait();
  bool is_replaced = false;
  {
    const Lock lock(queue->mutex);
    --queue->workers;
    queue->has_room->notify_one();
    is_replaced = queue->count_new_worker();
  }
  const bool keeps_its_place = is_replaced && !queue->start_worker();
  wait();
  if (keeps_its_place) return;
  std::unique_lock lock(queue->mutex);
  ++queue->resuming;
  queue->has_room->wait(lock, [&] { return queue->workers < queue->most_workers; });
  --queue->resuming;
  ++queue->workers;
}

unsigned WorkerPool::threads() const { return queue_->most_workers; }

void WorkerPool::post(std::function<void()> task, std::size_t priority) {
  Tasks parents_tasks;
  {
    const Lock lock(queue_->mutex);
    if (queue_->generation != fork_generation()) {
      queue_->generation = fork_generation();
      queue_->workers = queue_->resuming = 0;
      // The parent's may count waiters that this process lacks, so it must not even be destroyed.
      keep_reachable(std::exchange(queue_->has_room, std::make_unique<std::condition_variable_any>()).release());
      parents_tasks.swap(queue_->tasks);
    }
    queue_->tasks.emplace(priority, std::move(task));
    if (!queue_->count_new_worker()) return;
  }
  if (!queue_->start_worker()) queue_->work();
}

}  // namespace warpkiln::detail
