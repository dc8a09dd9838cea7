#pragma once

#include <future>
#include <memory>
#include <string>

#include "worker/metrics.hpp"

namespace httplib {
class Server;
}

namespace warpkiln::cli {

/// Answers `GET /metrics` for as long as it lives.
class MetricsEndpoint {
 public:
  /// `place` is `PORT` for loopback, `:PORT` for every address, or `HOST:PORT`. Throws if it cannot listen there.
  MetricsEndpoint(const std::string& place, const WorkerMetrics& metrics);
  ~MetricsEndpoint();

  const std::string& url() const { return url_; }

 private:
  std::unique_ptr<httplib::Server> server_;
  std::string url_;
  std::future<void> serving_;
};

}  // namespace warpkiln::cli
