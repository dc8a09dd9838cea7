#include "compile_process/program/host_link.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

namespace warpkiln::detail {
namespace {

std::array<std::string, NSIG> crash_reports;  // Made ahead, since a signal handler cannot allocate.

void send_bytes(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(kHostSocket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) ::_exit(1);
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

void report_crash(int signal) {
  send_bytes(crash_reports[static_cast<std::size_t>(signal)]);
  ::_exit(1);
}

}  // namespace

void send_to_host(const protocol::Message& message) { send_bytes(protocol::frame(message)); }

protocol::Message receive_from_host(int seconds) {
  static std::string received;
  static std::array<char, 1 << 18> block;
  pollfd link{kHostSocket, POLLIN, 0};
  if (seconds >= 0 && received.empty() && ::poll(&link, 1, 1000 * seconds) == 0) ::_exit(0);
  while (true) {
    if (protocol::Message message = protocol::take_message(received); !message.empty()) return message;
    const ssize_t count = ::read(kHostSocket, block.data(), block.size());
    if (count == 0 || (count < 0 && errno != EINTR)) ::_exit(0);
    if (count > 0) received.append(block.data(), static_cast<std::size_t>(count));
  }
}

void report_crashes() {
  static std::array<char, 1 << 16> handler_stack;
  const stack_t stack{handler_stack.data(), 0, handler_stack.size()};
  ::sigaltstack(&stack, nullptr);
  struct sigaction action {};
  action.sa_handler = report_crash;
  action.sa_flags = SA_ONSTACK;
  for (const int signal : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE}) {
    crash_reports[static_cast<std::size_t>(signal)] = protocol::frame({protocol::kCrash, std::to_string(signal)});
    ::sigaction(signal, &action, nullptr);
  }
}

void end_with_host(int host_pid) {
  // A child that the host forked may keep the socket open, so the host itself is watched too.
  const auto host = static_cast<int>(::syscall(__NR_pidfd_open, host_pid, 0));
  std::array<pollfd, 2> watched{{{kHostSocket, POLLRDHUP, 0}, {host, POLLIN, 0}}};
  const int milliseconds = host < 0 ? 100 : -1;  // Linux before 5.3 has no descriptors for processes.
  while (::kill(host_pid, 0) == 0 || errno != ESRCH) {
    if (::poll(watched.data(), watched.size(), milliseconds) > 0) break;
  }
  ::_exit(0);
}

}  // namespace warpkiln::detail
