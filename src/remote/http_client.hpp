#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "remote/address.hpp"
#include "remote/idle_connections.hpp"
#include "remote/remote_error.hpp"

namespace warpkiln::detail {

struct HttpResponse {
  long status = 0;
  std::string body;
  std::string etag;
};

/// Requests under one base URL, through libcurl, from any thread. Certificates are always checked and redirects never
/// followed. Requests to S3 carry a version 4 signature.
class HttpClient {
 public:
  explicit HttpClient(RemoteAddress address);
  ~HttpClient();

  /// A PUT of `body` if there is one, else a GET. Throws a RemoteError if no whole answer comes.
  HttpResponse request(const std::string& name, std::optional<std::string_view> body, Strings headers,
                       Deadline deadline);

 private:
  class Link;

  RemoteAddress address_;
  IdleConnections<Link> idle_;
};

}  // namespace warpkiln::detail
