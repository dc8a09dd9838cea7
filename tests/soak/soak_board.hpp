#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/files.hpp"
#include "recipe/recipe.hpp"

namespace warpkiln::soak {

inline constexpr std::uint64_t kCacheBytes = std::uint64_t{8} << 20;
inline constexpr std::uint64_t kPrunedBytes = kCacheBytes * 3 / 4;
inline constexpr int kMostProcesses = 256;
inline constexpr int kMostKeys = 1 << 22;

using Counter = std::atomic<std::int64_t>;

/// What the processes of a soak share. It lies in memory that survives a kill, and starts as zeros.
struct Board {
  struct Worker {
    Counter pid;
    Counter last_progress_ms;
  };
  struct Key {
    std::atomic<std::uint64_t> checksum;  // Of the first artifact that anyone got.
    Counter seen_at;                      // One more than the number of evictions when it was last seen in the cache.
  };

  std::atomic<bool> stop;
  std::atomic<bool> failed;
  Counter operations, hits, compiles, stores, prunes, verifies, lock_timeouts, longest_ms;
  Counter next_compiled, next_stored;
  std::array<Worker, kMostProcesses> workers;
  std::array<Key, kMostKeys> keys;
};

/// Even keys are compiled. Odd ones get large made-up cubins, which keep the cache writing and evicting.
detail::Recipe recipe_of_key(std::int64_t key);

/// Uses the cache at random until the board says stop. Throws at the first thing that is wrong.
void work(Board& board, int worker, const detail::fs::path& cache, std::uint64_t seed);

}  // namespace warpkiln::soak
