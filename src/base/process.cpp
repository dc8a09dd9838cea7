#include "base/process.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>

namespace warpkiln::detail {
namespace {

// Plain atomics, since no lock can be trusted across a fork.
std::atomic<int> forks_waiting{0};
std::atomic<int> fork_guards{0};
std::atomic<int> exit_guards{0};
std::atomic<unsigned> generation{0};
std::atomic<bool> exiting{false};
thread_local int own_fork_depth = 0;
thread_local int own_exit_guards = 0;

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

/// Thread-local destructors run before every atexit handler, even those that a library registers later.
struct MainThreadExit {
  ~MainThreadExit() { drain_exit_guards(); }
};

// No other thread can be watched this way, since its destructors also run when it simply ends.
bool watch_main_thread() {
  if (::syscall(SYS_gettid) != ::getpid()) return false;
  thread_local const MainThreadExit at_exit;
  return true;
}

// At load, because the main thread may never call the library itself.
[[maybe_unused]] const bool kWatchedFromLoad = watch_main_thread();

void* thread_main(void* argument) {
  (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(argument)))();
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

bool process_is_exiting() { return exiting; }

void wait_for_guards_at_exit() { std::atexit(drain_exit_guards); }

bool start_thread(std::function<void()> body) {
  watch_main_thread();
  if (static std::atomic_flag watched; !watched.test_and_set()) wait_for_guards_at_exit();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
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

unsigned usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return static_cast<unsigned>(CPU_COUNT(&allowed));
  return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace warpkiln::detail
