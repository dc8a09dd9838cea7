#pragma once

#include <string>
#include <thread>

#include "base/files.hpp"
#include "worker/metrics.hpp"

namespace warpkiln::cli {

/// Answers `GET /metrics`, one request at a time, for as long as it lives.
class MetricsEndpoint {
 public:
  /// `place` is `PORT` for loopback, `:PORT` for every address, or `HOST:PORT`. Throws if it cannot listen there.
  MetricsEndpoint(const std::string& place, const WorkerMetrics& metrics);

  const std::string& url() const { return url_; }

 private:
  void answer_one() const;

  const WorkerMetrics& metrics_;
  detail::FileDescriptor listener_;
  std::string url_;
  std::jthread thread_;
};

}  // namespace warpkiln::cli
