#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/files.hpp"
#include "remote/remote_error.hpp"

namespace warpkiln::detail {

/// A TCP connection on which every step ends by its deadline, and none raises SIGPIPE. Failures are RemoteErrors.
class Socket {
 public:
  static Socket connect(const std::string& host, int port, Deadline deadline);
  /// Takes a descriptor that does not block.
  explicit Socket(FileDescriptor descriptor) : descriptor_(std::move(descriptor)) {}

  void send(std::string_view bytes, Deadline deadline) const;
  /// At least one byte, in `buffer`.
  std::string_view receive(std::span<char> buffer, Deadline deadline) const;

 private:
  void await(short events, Deadline deadline) const;

  FileDescriptor descriptor_;
};

}  // namespace warpkiln::detail
