#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace warpkiln::cli {

/// What a worker has done. Any thread may update it.
struct WorkerMetrics {
  enum Outcome { compiled, cached, compile_error, refused, set_aside };
  static constexpr std::array<std::string_view, 5> kOutcomes{"compiled", "cached", "compile_error", "refused",
                                                             "set_aside"};
  using Number = std::atomic<std::int64_t>;

  void add_compile(double seconds);
  /// In Prometheus's text format.
  std::string format() const;

  std::array<Number, kOutcomes.size()> jobs{};
  Number takeovers{0};
  Number remote_errors{0};
  Number remote_up{0};
  Number running{0};
  Number slots{0};
  Number confined{0};
  Number queued{0};
  Number kept_aside{0};

 private:
  static constexpr std::array kBounds{0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0};

  mutable std::mutex mutex_;
  std::array<std::int64_t, kBounds.size()> compiles_within_{};
  std::int64_t compiles_ = 0;
  double compile_seconds_ = 0;
};

}  // namespace warpkiln::cli
