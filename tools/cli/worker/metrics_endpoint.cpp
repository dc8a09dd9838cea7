#include "worker/metrics_endpoint.hpp"

#include <httplib.h>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "remote/address.hpp"

namespace warpkiln::cli {

using namespace detail;

MetricsEndpoint::MetricsEndpoint(const std::string& place, const WorkerMetrics& metrics)
    : server_(std::make_unique<httplib::Server>()) {
  const auto parsed = parse_host_and_port(parse_integer(place) ? "127.0.0.1:" + place : place);
  const std::string host = parsed && !parsed->host.empty() ? parsed->host : "0.0.0.0";
  if (!parsed || !parsed->port || httplib::hosted_at(host).empty()) {
    reject("--metrics is '{}', but must be PORT, :PORT or HOST:PORT, such as :9464", place);
  }

  server_->new_task_queue = [] { return new httplib::ThreadPool(2); };
  server_->set_keep_alive_max_count(1).set_keep_alive_timeout(2).set_read_timeout(2).set_write_timeout(2);
  // The default is SO_REUSEPORT, under which two workers would share a port and each get half the scrapes.
  server_->set_socket_options([](int socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  // Ahead of routing, so that no request's body is ever read.
  server_->set_pre_routing_handler([&metrics](const httplib::Request& request, httplib::Response& response) {
    const bool known = request.method == "GET" && request.path == "/metrics";
    response.status = known ? 200 : 404;
    response.set_content(known ? metrics.format() : "Ask for /metrics\n", "text/plain; version=0.0.4; charset=utf-8");
    return httplib::Server::HandlerResponse::Handled;
  });

  const int port = *parsed->port == 0 ? server_->bind_to_any_port(host) : *parsed->port;
  if (port < 0 || (*parsed->port != 0 && !server_->bind_to_port(host, port))) {
    fail(ErrorCode::unavailable, "cannot listen on '{}': {}; give --metrics another port", place, errno_text());
  }
  url_ = fmt::format("http://{}:{}/metrics", host.find(':') == std::string::npos ? host : "[" + host + "]", port);
  serving_ = std::async(std::launch::async, [this] { server_->listen_after_bind(); });
  // A stop that came before the server runs would be lost.
  while (!server_->is_running() && serving_.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
  }
}

MetricsEndpoint::~MetricsEndpoint() { server_->stop(); }

}  // namespace warpkiln::cli
