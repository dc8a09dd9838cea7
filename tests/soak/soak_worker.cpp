#include <random>
#include <thread>

#include "base/stopwatch.hpp"
#include "soak/soak_board.hpp"
#include "support/kernels.hpp"

namespace warpkiln::soak {
namespace {

using namespace detail;

/// What the kernel of `key` stores, and so what its cubin must hold.
std::int32_t marker(std::int64_t key) { return static_cast<std::int32_t>(0x5A000001 + key); }

void raise_to(Counter& counter, std::int64_t value) {
  for (std::int64_t old = counter; old < value && !counter.compare_exchange_weak(old, value);) continue;
}

bool is_lock_timeout(std::string_view message) { return message.find("database is locked") != std::string_view::npos; }

/// A runtime of its own for each operation, so that no request is met from memory.
class Operation {
 public:
  Operation(Board& board, const fs::path& cache, std::mt19937_64& random)
      : board_(board),
        random_(random),
        engine_(make_engine({.cache_dir = cache, .cache_max_size = kCacheBytes, .log = log_.callback()})) {}

  void run() {
    try {
      choose();
    } catch (const Error& error) {
      if (!is_lock_timeout(error.what())) throw;
      ++board_.lock_timeouts;
    }
    for (const std::string& warning : log_.warnings()) {
      if (!is_lock_timeout(warning)) throw std::runtime_error(warning);
      ++board_.lock_timeouts;
    }
  }

 private:
  void choose() {
    const auto chance = random_() % 100;
    if (chance < 35) return request(2 * recent(board_.next_compiled));
    if (chance < 40) return request(2 * board_.next_compiled++);
    if (chance < 65) return read(2 * recent(board_.next_stored) + 1);
    if (chance < 96) return store(2 * board_.next_stored++ + 1);
    if (chance < 99) {
      engine_->cache()->prune(kPrunedBytes);
      ++board_.prunes;
      return;
    }
    if (const Strings faults = engine_->cache()->verify(); !faults.empty()) throw std::runtime_error(faults[0]);
    ++board_.verifies;
  }

  /// Mostly the newest few, so that processes also race for a kernel that is being compiled.
  std::int64_t recent(const Counter& next) {
    return std::max<std::int64_t>(0, next - 1 - static_cast<std::int64_t>(random_() % (1 + random_() % 60)));
  }

  static ArtifactPtr made_up(std::int64_t key) {
    return test::stand_in_artifact(recipe_of_key(key), 10'000 + static_cast<std::size_t>(key) * 7919 % 150'000);
  }

  void request(std::int64_t key) {
    const Resolved resolved = engine_->resolver().resolve(recipe_of_key(key));
    ++(resolved.origin == Origin::compiled ? board_.compiles : board_.hits);
    const std::int32_t value = marker(key);
    std::uint64_t first = 0;
    board_.keys.at(key).checksum.compare_exchange_strong(first, resolved.artifact->checksum());
    if (resolved.artifact->cubin.find(reinterpret_cast<const char*>(&value), 0, sizeof(value)) == std::string::npos ||
        (first != 0 && first != resolved.artifact->checksum())) {
      throw std::runtime_error(fmt::format("key {} gave a wrong cubin", key));
    }
    witness(key);
  }

  void read(std::int64_t key) {
    const ArtifactPtr found = engine_->cache()->find({recipe_of_key(key).id, std::nullopt, true});
    if (!found) return;
    if (found->cubin != made_up(key)->cubin) throw std::runtime_error(fmt::format("key {} gave a wrong cubin", key));
    ++board_.hits;
  }

  void store(std::int64_t key) {
    engine_->cache()->put(recipe_of_key(key), made_up(key));
    if (!log_.warnings().empty()) return;
    ++board_.stores;
    raise_to(board_.keys.at(key).seen_at, 1);  // A new key: any eviction of it comes after this write.
    witness(key);
  }

  void witness(std::int64_t key) {
    Connection database(engine_->cache()->file(), Connection::Access::create);
    raise_to(
        board_.keys.at(key).seen_at,
        database.integer("SELECT 1 + (SELECT coalesce(max(rowid), 0) FROM evictions) FROM kernels WHERE recipe = ?",
                         recipe_of_key(key).id));
  }

  Board& board_;
  std::mt19937_64& random_;
  test::LogCatcher log_;
  std::shared_ptr<Engine> engine_;
};

}  // namespace

Recipe recipe_of_key(std::int64_t key) { return test::recipe_of(test::tiny_source(marker(key))); }

void work(Board& board, int worker, const fs::path& cache, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  while (!board.stop) {
    const std::int64_t began = board.workers.at(worker).last_progress_ms = unix_milliseconds();
    Operation(board, cache, random).run();
    raise_to(board.longest_ms, unix_milliseconds() - began);
    ++board.operations;
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % 20));
  }
}

}  // namespace warpkiln::soak
