#include "remote/outbox.hpp"

#include <atomic>
#include <deque>
#include <optional>
#include <thread>
#include <utility>

#include "base/process.hpp"
#include "remote/remote_error.hpp"

namespace warpkiln::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMostWaitingBytes = std::size_t{128} << 20;

}  // namespace

struct Outbox::Queue {
  struct Item {
    Task task;
    std::size_t bytes;
    bool tried = false;
  };

  explicit Queue(std::chrono::milliseconds limit) : patience(limit) {}

  /// A forked child has no thread, and leaves its parent's uploads to its parent.
  Mutex& current() {
    const Lock lock(mutex);
    if (generation != fork_generation()) {
      generation = fork_generation();
      items.clear();
      bytes = untried = 0;
      working = false;
    }
    return mutex;
  }

  /// Tries each task once. False when the thread should end.
  bool run_round(std::optional<Deadline>& end, bool may_retry) {
    std::deque<Item> round;
    {
      const Lock lock(mutex);
      working = !items.empty();
      if (!working) return false;
      round.swap(items);
    }
    for (Item& item : round) {
      if (!end && (closing || process_is_exiting())) end = deadline_in(patience);
      const bool done = (end && has_passed(*end)) || item.task() || end || !may_retry;
      if (done) item.task = nullptr;
      const Lock lock(mutex);
      if (!std::exchange(item.tried, true)) --untried;
      if (done) {
        bytes -= item.bytes;
      } else {
        items.push_back(std::move(item));
      }
    }
    return true;
  }

  void work(bool may_retry) {
    for (std::optional<Deadline> end; run_round(end, may_retry);) {
      if (has_only_retries()) std::this_thread::sleep_for(20ms);
    }
  }

  bool has_only_retries() {
    const Lock lock(mutex);
    return untried == 0 && !items.empty();
  }

  template <class Condition>
  void wait_until(Condition holds) {
    for (;; std::this_thread::sleep_for(200us)) {
      const Lock lock(current());
      if (holds()) return;
    }
  }

  const std::chrono::milliseconds patience;
  std::atomic<bool> closing{false};
  Mutex mutex;
  std::deque<Item> items;
  std::size_t bytes = 0;
  std::size_t untried = 0;
  bool working = false;
  unsigned generation = fork_generation();
};

Outbox::Outbox(std::chrono::milliseconds patience) : queue_(std::make_shared<Queue>(patience)) {}

Outbox::~Outbox() {
  queue_->closing = true;
  queue_->wait_until([&] { return !queue_->working; });
}

bool Outbox::post(Task task, std::size_t bytes) {
  {
    const Lock lock(queue_->current());
    if (queue_->bytes + bytes > kMostWaitingBytes) return false;
    queue_->items.push_back({std::move(task), bytes});
    queue_->bytes += bytes;
    ++queue_->untried;
    if (std::exchange(queue_->working, true)) return true;
  }
  const auto guarded = std::make_shared<std::atomic<bool>>(false);
  const auto body = [queue = queue_, guarded] {
    const ExitGuard guard;
    *guarded = true;
    guarded->notify_one();
    queue->work(true);
  };
  if (!process_is_exiting() && start_thread(body)) {
    guarded->wait(false);  // Or an exit that follows at once would not wait for the upload.
  } else {
    queue_->work(false);
  }
  return true;
}

void Outbox::flush() {
  const Deadline end = deadline_in(queue_->patience);
  queue_->wait_until([&] { return queue_->untried == 0 || has_passed(end); });
}

}  // namespace warpkiln::detail
