#include "worker/metrics_endpoint.hpp"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <memory>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "remote/address.hpp"
#include "remote/socket.hpp"

namespace warpkiln::cli {

using namespace detail;

MetricsEndpoint::MetricsEndpoint(const std::string& place, const WorkerMetrics& metrics) : metrics_(metrics) {
  const auto parsed = parse_host_and_port(parse_integer(place) ? "127.0.0.1:" + place : place);
  const std::string host = parsed && !parsed->host.empty() ? parsed->host : "0.0.0.0";
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (!parsed || !parsed->port ||
      ::getaddrinfo(host.c_str(), std::to_string(*parsed->port).c_str(), &hints, &found) != 0) {
    reject("--metrics is '{}', but must be PORT, :PORT or HOST:PORT, such as :9464", place);
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> address(found, ::freeaddrinfo);
  listener_ = FileDescriptor(::socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  ::setsockopt(listener_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (::bind(listener_.get(), address->ai_addr, address->ai_addrlen) != 0 || ::listen(listener_.get(), 16) != 0) {
    fail(ErrorCode::unavailable, "cannot listen on '{}': {}; give --metrics another port", place, errno_text());
  }
  std::array<char, NI_MAXSERV> port{};
  ::getsockname(listener_.get(), address->ai_addr, &address->ai_addrlen);
  ::getnameinfo(address->ai_addr, address->ai_addrlen, nullptr, 0, port.data(), port.size(), NI_NUMERICSERV);
  url_ =
      fmt::format("http://{}:{}/metrics", host.find(':') == std::string::npos ? host : "[" + host + "]", port.data());
  thread_ = std::jthread([this](const std::stop_token& stop) {
    for (pollfd waiting{listener_.get(), POLLIN, 0}; !stop.stop_requested();) {
      if (::poll(&waiting, 1, 100) > 0) answer_one();
    }
  });
}

void MetricsEndpoint::answer_one() const {
  FileDescriptor accepted(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!accepted) return;
  const Socket client(std::move(accepted));
  const Deadline deadline = deadline_in(std::chrono::seconds(2));
  std::array<char, 16384> buffer{};
  try {
    std::string request;
    while (request.find("\r\n\r\n") == std::string::npos && request.size() < buffer.size()) {
      request += client.receive(buffer, deadline);
    }
    const bool known = request.starts_with("GET /metrics ") || request.starts_with("GET /metrics?");
    const std::string body = known ? metrics_.format() : "Ask for /metrics\n";
    client.send(fmt::format("HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                            "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
                            known ? "200 OK" : "404 Not Found", body.size(), body),
                deadline);
  } catch (const RemoteError&) {
    return;  // A scraper that hangs up or stalls has only itself to tell.
  }
}

}  // namespace warpkiln::cli
