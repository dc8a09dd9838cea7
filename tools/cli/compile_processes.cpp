#include "compile_processes.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "remote/remote_tier.hpp"

namespace warpkiln::cli {
namespace {

/// Counters that forked processes share, all zero at first.
class Tally {
 public:
  explicit Tally(std::size_t kernels)
      : bytes_((kernels + 3) * sizeof(Counter)),
        memory_(::mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) {
    if (memory_ == MAP_FAILED) throw std::bad_alloc();
  }
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally() { ::munmap(memory_, bytes_); }

  using Counter = std::atomic<std::size_t>;
  Counter& claimed() const { return at(0); }
  Counter& ready() const { return at(1); }
  Counter& compiled() const { return at(2); }
  Counter& origin(std::size_t kernel) const { return at(3 + kernel); }

 private:
  Counter& at(std::size_t index) const { return static_cast<Counter*>(memory_)[index]; }

  std::size_t bytes_;
  void* memory_;
};

[[noreturn]] void work(Engine& engine, const std::vector<const Recipe*>& missing, const Tally& tally,
                       const fs::path& scratch) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::setenv("TMPDIR", scratch.c_str(), 1);  // No destructor runs here, so the parent removes what is left.
  for (std::size_t index = 0; (index = tally.claimed()++) < missing.size();) {
    try {
      const Origin origin = engine.resolver().resolve(*missing[index]).origin;
      if (!engine.resolver().on_disk(*missing[index])) break;
      tally.origin(index) = static_cast<std::size_t>(origin);
      if (origin == Origin::compiled) ++tally.compiled();
      ++tally.ready();
    } catch (const std::exception&) {
      continue;  // The parent meets the same failure, and reports it.
    }
  }
  if (RemoteTier* remote = engine.remote()) remote->flush();
  ::_exit(0);
}

std::map<Digest, Origin> run_processes(Engine& engine, const std::vector<const Recipe*>& missing,
                                       const std::function<void(const Tally&)>& progress) {
  engine.compiler().nvrtc();                                  // Loaded once, for all of them.
  if (RemoteTier* remote = engine.remote()) remote->probe();  // And a dead remote is waited for once.
  const TemporaryFolder scratch;
  const Tally tally(missing.size());
  std::vector<pid_t> children;
  while (children.size() < std::min<std::size_t>(engine.pool().threads(), missing.size())) {
    const pid_t child = ::fork();
    if (child == 0) work(engine, missing, tally, scratch.path());
    if (child < 0) break;
    children.push_back(child);
  }
  while (!children.empty()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    std::erase_if(children, [](pid_t child) { return ::waitpid(child, nullptr, WNOHANG) != 0; });
    progress(tally);
  }
  std::map<Digest, Origin> added;
  for (std::size_t index = 0; index < missing.size(); ++index) {
    const auto origin = static_cast<Origin>(tally.origin(index).load());
    if (origin == Origin::compiled || origin == Origin::remote) added[missing[index]->id] = origin;
  }
  return added;
}

}  // namespace

std::map<Digest, Origin> compile_in_processes(
    Engine& engine, const Replay& replay,
    const std::function<void(std::size_t ready, std::size_t compiled)>& progress) {
  if (engine.pool().threads() < 2 || engine.cache() == nullptr || !engine.resolver().can_compile()) return {};
  std::vector<const Recipe*> missing;
  for (const Replay::Kernel& kernel : replay.kernels) {
    if (!engine.resolver().on_disk(kernel.recipe)) missing.push_back(&kernel.recipe);
  }
  if (missing.size() <= engine.pool().threads() || !engine.cache()->lock_file()) return {};
  try {
    return run_processes(engine, missing, [&](const Tally& tally) {
      progress(replay.kernels.size() - missing.size() + tally.ready(), tally.compiled());
    });
  } catch (const Error&) {
    return {};
  }
}

}  // namespace warpkiln::cli
