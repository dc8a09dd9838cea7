#include "base/process.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <memory>
#include <thread>
#include <utility>

namespace warpkiln::detail {
namespace {

constexpr std::size_t kStackBytes = std::size_t{256} << 20;  // Address space only; pages are touched on demand.

// Plain atomics, since no lock can be trusted across a fork.
std::atomic<int> forks_waiting{0};
std::atomic<int> fork_guards{0};
std::atomic<int> exit_guards{0};
std::atomic<unsigned> generation{0};
std::atomic<bool> exiting{false};
thread_local int own_fork_depth = 0;
thread_local int own_exit_guards = 0;
thread_local bool has_large_stack = false;
thread_local bool holds_exit_to_the_end = false;

void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

int own_fork_guards() { return own_fork_depth > 0 ? 1 : 0; }

void before_fork() {
  ++forks_waiting;
  while (fork_guards > own_fork_guards()) pause_briefly();
}

void after_fork_in_parent() { --forks_waiting; }

void after_fork_in_child() {
  forks_waiting = 0;
  fork_guards = own_fork_guards();
  exit_guards = own_exit_guards;
  ++generation;
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

void drain_exit_guards() {
  exiting = true;
  while (exit_guards > own_exit_guards) pause_briefly();
}

/// Thread-local destructors run before every atexit handler, even those that the compiler registers later.
struct MainThreadExit {
  ~MainThreadExit() { drain_exit_guards(); }
};

// No other thread can be watched this way, since its destructors also run when it simply ends.
bool watch_main_thread() {
  if (::gettid() != ::getpid()) return false;
  thread_local const MainThreadExit at_exit;
  return true;
}

// At load, because the main thread may never call the library itself.
[[maybe_unused]] const bool kWatchedFromLoad = watch_main_thread();

pthread_key_t ending_key;

void release_exit() {
  if (holds_exit_to_the_end) --exit_guards;
}

/// It asks for a second round of destructors, which starts only when all the others have run.
void leave_guards_last(void* round) {
  if (round == &ending_key && pthread_setspecific(ending_key, &fork_guards) == 0) return;
  ForkGuard::leave();
  release_exit();
}

/// As a thread ends, NVRTC frees its data for that thread under a lock, which a forked child must not inherit.
void guard_forks_until_thread_ends() {
  const ForkGuard guard;
  static const bool has_key = pthread_key_create(&ending_key, leave_guards_last) == 0;
  if (has_key && pthread_setspecific(ending_key, &ending_key) == 0) {
    ForkGuard::enter();
  } else {
    release_exit();
  }
}

void* thread_main(void* argument) {
  has_large_stack = true;
  (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(argument)))();
  guard_forks_until_thread_ends();
  return nullptr;
}

}  // namespace

void ForkGuard::enter() {
  if (own_fork_depth++ > 0) return;
  for (++fork_guards; forks_waiting > 0; ++fork_guards) {
    --fork_guards;
    while (forks_waiting > 0) pause_briefly();
  }
}

void ForkGuard::leave() {
  if (--own_fork_depth == 0) --fork_guards;
}

unsigned fork_generation() { return generation.load(std::memory_order_relaxed); }

ExitGuard::ExitGuard() {
  ++own_exit_guards;
  ++exit_guards;
}

ExitGuard::~ExitGuard() {
  --exit_guards;
  --own_exit_guards;
}

void hold_exit_until_thread_ends() {
  if (!has_large_stack || std::exchange(holds_exit_to_the_end, true)) return;
  ++own_exit_guards;
  ++exit_guards;
}

bool process_is_exiting() { return exiting; }

void wait_for_guards_at_exit() {
  // Handlers are never freed, so ever more calls share one.
  static std::atomic<unsigned> calls{0};
  if (const unsigned call = ++calls; call <= 256 || std::has_single_bit(call)) std::atexit(drain_exit_guards);
}

bool start_thread(std::function<void()> body) {
  watch_main_thread();
  if (static std::atomic_flag watched; !watched.test_and_set()) wait_for_guards_at_exit();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  sigset_t all_signals;
  sigset_t host_signals;
  sigfillset(&all_signals);
  pthread_sigmask(SIG_SETMASK, &all_signals, &host_signals);
  auto* argument = new std::function<void()>(std::move(body));
  pthread_t thread{};
  const bool started = pthread_create(&thread, &attributes, thread_main, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &host_signals, nullptr);
  pthread_attr_destroy(&attributes);
  if (!started) delete argument;
  return started;
}

void run_on_large_stack(const std::function<void()>& body) {
  if (has_large_stack) return body();
  auto task = std::make_shared<std::packaged_task<void()>>(body);
  std::future<void> finished = task->get_future();
  if (!start_thread([task] { (*task)(); })) (*task)();
  finished.get();
}

unsigned usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return static_cast<unsigned>(CPU_COUNT(&allowed));
  return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace warpkiln::detail
