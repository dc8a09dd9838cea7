#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "warpkiln/params.hpp"

namespace warpkiln {

/// How the tuner keeps a kernel's data out of the L2 cache between launches.
enum class TimingMode {
  rotate,  ///< Cycle through copies of the data, as one CUDA graph.
  flush,   ///< Overwrite the cache before each launch.
};

enum class DataMode { random, constant };

struct TuneOptions {
  /// For each search. When it runs out, the best candidate so far is checked and kept.
  std::chrono::milliseconds budget = std::chrono::seconds(15);
  TimingMode timing = TimingMode::rotate;
  DataMode data = DataMode::random;
  /// For a template: the relative difference from its default config's output that is still right. Default: by dtype.
  std::optional<double> tolerance{};
  /// Scratch device memory, aligned to 256 bytes and ready for any stream. Set both or neither; default: the driver's.
  std::function<void*(std::size_t bytes)> allocate{};
  std::function<void(void* memory)> release{};
};

/// The config that won for one kernel. It is already saved among the tuning records.
struct TuneResult {
  std::string kernel;
  Params problem;
  Params config;
  double microseconds = 0;  ///< Of the whole op or template.
};

}  // namespace warpkiln
