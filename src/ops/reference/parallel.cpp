#include "ops/reference/parallel.hpp"

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

namespace warpkiln::detail::reference {

void in_parallel(std::int64_t count, std::int64_t work, const std::function<void(std::int64_t, std::int64_t)>& body) {
  constexpr std::int64_t kLeastWork = 1 << 20;
  constexpr std::int64_t kMostThreads = 16;  // A container may be shown far more cores than it can use.
  static const std::int64_t cores = std::clamp<std::int64_t>(std::thread::hardware_concurrency(), 1, kMostThreads);
  if (count == 0) return;
  const std::int64_t threads = std::clamp<std::int64_t>(count * work / kLeastWork, 1, std::min(cores, count));
  std::vector<std::future<void>> others;
  for (std::int64_t thread = 1; thread < threads; ++thread) {
    others.push_back(
        std::async(std::launch::async, std::cref(body), count * thread / threads, count * (thread + 1) / threads));
  }
  body(0, count / threads);
  for (std::future<void>& other : others) other.get();
}

}  // namespace warpkiln::detail::reference
