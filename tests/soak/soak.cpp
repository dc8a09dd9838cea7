// Many processes hit, compile, store, prune and verify in one cache under TMPDIR, while they are killed at random.
// It fails on a wrong cubin, a hang, any warning but a lock's timeout, or a committed entry that was lost.
//
//   warpkiln_soak [processes=32] [kills=1000] [seed=1]
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <random>

#include "base/fail.hpp"
#include "base/stopwatch.hpp"
#include "soak/soak_board.hpp"
#include "support/kernels.hpp"

namespace warpkiln::soak {
namespace {

using namespace detail;

constexpr std::chrono::seconds kHang(180);
constexpr std::int64_t kOperationsPerKill = 10;

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

class Soak {
 public:
  Soak(std::int64_t processes, std::int64_t seed) : workers_(processes), random_(seed) {
    // Forked workers inherit the loaded compiler.
    const auto engine = make_engine({.cache_dir = cache_});
    engine->resolver().resolve(recipe_of_key(0));
    // An entry may go only as the least recently used of a cache that is too full. Other deletions leave no excuse.
    Connection(file_, Connection::Access::create)
        .run_script(fmt::format(R"sql(
      CREATE TABLE evictions(recipe BLOB);
      CREATE INDEX evictions_by_recipe ON evictions(recipe);
      CREATE TRIGGER note_eviction BEFORE DELETE ON kernels
        WHEN old.last_used = (SELECT min(last_used) FROM kernels) AND (SELECT total(bytes) FROM kernels) > {}
        BEGIN INSERT INTO evictions VALUES(old.recipe); END)sql",
                                kPrunedBytes));
  }

  void run(std::int64_t kills) {
    const Stopwatch stopwatch;
    for (std::size_t worker = 0; worker < workers_.size(); ++worker) start(worker);
    std::int64_t writers_killed = 0;
    for (std::int64_t kill = 0; kill < kills && !board_.failed; ++kill) {
      wait_for_progress();
      const auto writer = kill % 2 == 0 ? find_writer() : std::nullopt;
      const std::size_t victim = writer.value_or(random_() % workers_.size());
      writers_killed += writer ? 1 : 0;
      workers_[victim]->send(SIGKILL);
      collect(victim, 128 + SIGKILL);
      start(victim);
    }
    board_.stop = true;
    for (std::size_t worker = 0; worker < workers_.size(); ++worker) collect(worker, 0);
    const std::string audit = audit_cache();
    std::puts(fmt::format("{} processes, {} kills ({} aimed at the holder of the write lock), {:.0f} s\n"
                          "{} operations: {} hits, {} compiles, {} stores, {} prunes, {} verifies\n"
                          "{} waits for the database timed out; the longest operation took {:.1f} s\n{}",
                          workers_.size(), kills, writers_killed, stopwatch.seconds(), board_.operations.load(),
                          board_.hits.load(), board_.compiles.load(), board_.stores.load(), board_.prunes.load(),
                          board_.verifies.load(), board_.lock_timeouts.load(),
                          static_cast<double>(board_.longest_ms) / 1000, audit)
                  .c_str());
  }

 private:
  static Board& shared_board() {
    void* memory = ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "cannot map shared memory");
    return *static_cast<Board*>(memory);
  }

  void start(std::size_t worker) {
    board_.workers.at(worker).last_progress_ms = unix_milliseconds();
    workers_[worker].emplace([&, seed = random_()] {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      board_.workers[worker].pid = ::getpid();
      try {
        work(board_, static_cast<int>(worker), cache_, seed);
      } catch (const std::exception& error) {
        std::fputs(error.what(), stderr);
        board_.failed = true;
      }
      return 0;
    });
  }

  void collect(std::size_t worker, int expected_status) {
    const test::Outcome outcome = workers_[worker]->wait(kHang);
    require(outcome.status == expected_status && outcome.err.empty(),
            fmt::format("a worker ended with status {}: {}", outcome.status, outcome.err));
  }

  void wait_for_progress() {
    const std::int64_t wanted = board_.operations + kOperationsPerKill;
    require(test::eventually([&] { return board_.operations >= wanted || board_.failed; }, kHang), "all workers hang");
    for (std::size_t worker = 0; worker < workers_.size(); ++worker) {
      require(std::chrono::milliseconds(unix_milliseconds() - board_.workers[worker].last_progress_ms) < kHang,
              "a worker hangs");
    }
  }

  /// The worker that is in a write transaction, if one is soon. A random victim would mostly be waiting.
  std::optional<std::size_t> find_writer() {
    constexpr off_t kReservedByte = 0x40000001;  // Where SQLite's file format has that lock.
    const FileDescriptor database(::open(file_.c_str(), O_RDWR | O_CLOEXEC));
    for (const Stopwatch stopwatch; stopwatch.seconds() < 0.5; ::usleep(100)) {
      struct flock lock {};
      lock.l_type = F_WRLCK;
      lock.l_start = kReservedByte;
      lock.l_len = 1;
      if (::fcntl(database.get(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) continue;
      for (std::size_t worker = 0; worker < workers_.size(); ++worker) {
        if (board_.workers[worker].pid == lock.l_pid) return worker;
      }
    }
    return std::nullopt;
  }

  std::string audit_cache() const {
    const auto engine = make_engine({.cache_dir = cache_});
    const Strings faults = engine->cache()->verify();
    require(faults.empty(), "the cache is damaged: " + join(faults, "; "));
    require(static_cast<std::uint64_t>(engine->cache()->totals().bytes) <= kCacheBytes, "the cache is over its limit");
    Connection database(file_, Connection::Access::read);
    std::int64_t present = 0;
    std::int64_t evicted = 0;
    for (std::int64_t key = 0; key <= 2 * std::max(board_.next_compiled.load(), board_.next_stored.load()); ++key) {
      const std::int64_t seen_at = board_.keys.at(key).seen_at;
      if (seen_at == 0) continue;
      const Digest id = recipe_of_key(key).id;
      const bool is_present = engine->cache()->find({id, std::nullopt, true}) != nullptr;
      require(is_present || database.integer("SELECT max(rowid) FROM evictions WHERE recipe = ?", id) >= seen_at,
              fmt::format("key {} was committed, and is gone without an eviction", key));
      ++(is_present ? present : evicted);
    }
    require(present > 0, "nothing was committed");
    return fmt::format("Of {} committed entries, {} are whole and {} were evicted in their turn", present + evicted,
                       present, evicted);
  }

  TemporaryFolder folder_;
  fs::path cache_ = folder_.path() / "cache";
  fs::path file_ = cache_ / "kernels.db";
  Board& board_ = shared_board();
  std::vector<std::optional<test::ChildProcess>> workers_;
  std::mt19937_64 random_;
};

void run(const Strings& words) {
  const Schema schema{{{.name = "processes", .fallback = 32, .min = 1, .max = kMostProcesses},
                       {.name = "kills", .fallback = 1000, .min = 1, .max = 100'000},
                       {.name = "seed", .fallback = 1}},
                      {},
                      {}};
  const Params given = parse_params(words);
  for (const auto& [name, value] : given) {
    if (find_named(schema.statics, name) == nullptr)
      reject("{}", unknown_name("setting", name, names_of(schema.statics)));
  }
  const Params settings = schema.complete(given);
  Soak(integer_of(settings, "processes"), integer_of(settings, "seed")).run(integer_of(settings, "kills"));
}

}  // namespace
}  // namespace warpkiln::soak

int main(int argc, char** argv) {
  try {
    warpkiln::soak::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "warpkiln_soak: %s\n", error.what());
    return 1;
  }
}
