#include "compile/compile_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/durations.hpp"
#include "base/embedded.hpp"
#include "base/fail.hpp"
#include "base/process.hpp"
#include "base/signal_shield.hpp"
#include "base/text.hpp"
#include "compile/worker_pool.hpp"

namespace warpkiln::detail {
namespace {

using Cause = CompilerFault::Cause;

constexpr int kPollMilliseconds = 20;
constexpr std::chrono::seconds kLeastTimeToStart(60);
constexpr unsigned kExecutable = 0x10;  // MFD_EXEC, which Linux before 6.3 refuses and does not need.

[[noreturn]] void fail_to_start() {
  throw CompilerFault(Cause::not_started, fmt::format("no compile process can be started ({})", errno_text()));
}

/// A host that closed its standard descriptors gives their numbers to others, and the child is about to replace them.
FileDescriptor above_standard(FileDescriptor given) {
  if (given && given.get() <= STDERR_FILENO)
    given = FileDescriptor(::fcntl(given.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!given) fail_to_start();
  return given;
}

FileDescriptor executable_in_memory() {
  const std::string_view image = embedded_compile_process();
  const SignalShield shield(SIGXFSZ);
  int descriptor = ::memfd_create("warpkiln-nvrtc", MFD_CLOEXEC | kExecutable);
  if (descriptor < 0) descriptor = ::memfd_create("warpkiln-nvrtc", MFD_CLOEXEC);
  FileDescriptor file = above_standard(FileDescriptor(descriptor));
  if (!write_all(file.get(), image)) fail_to_start();
  return file;
}

std::vector<char*> pointers_to(Strings& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// posix_spawn copies none of the host's memory, however large that is.
pid_t spawn(Strings words, int socket) {
  // NVRTC reads variables that change its output, so it gets none of the host's. Large pages make it a sixth faster.
  Strings variables{
      "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1:glibc.malloc.top_pad=0x800000:"
      "glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x10000000"};
  if (const auto libraries = environment("LD_LIBRARY_PATH")) variables.push_back("LD_LIBRARY_PATH=" + *libraries);
  const FileDescriptor executable = executable_in_memory();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = -1;
  const int failure = ::posix_spawn(&child, fmt::format("/proc/self/fd/{}", executable.get()).c_str(), &actions,
                                    &attributes, pointers_to(words).data(), pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = failure;
  if (failure != 0) fail_to_start();
  return child;
}

/// Orphans go to the first process of a container. If that is the host, nobody else will wait for them.
void reap_adopted(pid_t ending) {
  static auto* const mutex = new Mutex;
  static auto* const adopted = new std::vector<pid_t>;
  const Lock lock(*mutex);
  if (ending > 0) adopted->push_back(ending);
  std::erase_if(*adopted, [](pid_t pid) { return ::waitpid(pid, nullptr, WNOHANG) != 0; });
}

void wait_for_child(int& child) {
  while (child > 0 && ::waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  child = -1;
}

}  // namespace

void refuse_as_nvrtc(const fs::path& library, const std::string& reason) {
  fail(ErrorCode::unavailable,
       "cannot use '{}' as NVRTC: {}. Point WARPKILN_NVRTC at a libnvrtc.so of CUDA 12.4 or later", library.string(),
       reason);
}

CompileProcess::CompileProcess(fs::path library, const CompileLimits& limits)
    : library_(std::move(library)), limits_(limits), generation_(fork_generation()) {
  std::array<int, 2> ends{-1, -1};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start();
  FileDescriptor own(ends[0]);
  const FileDescriptor theirs = above_standard(FileDescriptor(ends[1]));
  socket_ = above_standard(std::move(own));
  starter_ = spawn({"warpkiln-nvrtc", library_.string(), std::to_string(::getpid()), std::to_string(limits.memory),
                    limits.is_confined ? "confined" : "unconfined"},
                   theirs.get());
}

CompileProcess::~CompileProcess() {
  if (generation_ != fork_generation()) return;
  // While its end of the socket is open, the process lives, and so its id is still its own.
  pollfd link{socket_.get(), POLLRDHUP, 0};
  if (is_busy_ && ::poll(&link, 1, 0) == 0) ::kill(hello_.pid, SIGKILL);
  ::shutdown(socket_.get(), SHUT_RDWR);
  wait_for_child(starter_);
  reap_adopted(hello_.pid);
}

bool CompileProcess::is_usable() const {
  return generation_ == fork_generation() && !is_busy_ &&
         Clock::now() - idle_since_ < std::chrono::seconds(protocol::kIdleSeconds - 1);
}

bool CompileProcess::wait_for(short events) {
  for (pollfd link{socket_.get(), events, 0};;) {
    // `exit` waits for the pool's threads. Another thread may be a destructor's, which needs its kernel.
    if (process_is_exiting() && WorkerPool::is_worker_thread()) fail(ErrorCode::unavailable, "the process is exiting");
    if (Clock::now() > deadline_) {
      throw CompilerFault(Cause::timeout,
                          fmt::format("the compiler took longer than {}, and was stopped. If the kernel needs "
                                      "that long, raise WARPKILN_COMPILE_TIMEOUT",
                                      format_duration(limits_.time)));
    }
    if (::poll(&link, 1, kPollMilliseconds) > 0) return (link.revents & events) != 0;
  }
}

void CompileProcess::send(const protocol::Message& message) {
  const std::string bytes = protocol::frame(message);
  for (std::string_view left = bytes; !left.empty();) {
    const ssize_t count = ::send(socket_.get(), left.data(), left.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count > 0) left.remove_prefix(static_cast<std::size_t>(count));
    if (count < 0 && errno != EINTR && (errno != EAGAIN || !wait_for(POLLOUT))) return;  // `receive` will tell.
  }
}

protocol::Message CompileProcess::receive() {
  std::array<char, 16384> block;
  while (received_.size() <= limits::kBundleItemBytes) {
    if (protocol::Message message = protocol::take_message(received_); !message.empty()) return message;
    if (!wait_for(POLLIN)) break;
    const ssize_t count = ::recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN)) break;
    if (count > 0) received_.append(block.data(), static_cast<std::size_t>(count));
  }
  return {};
}

const protocol::Hello& CompileProcess::hello() {
  if (hello_.pid != 0) return hello_;
  deadline_ = Clock::now() + std::max<Clock::duration>(limits_.time, kLeastTimeToStart);
  const protocol::Message message = receive();
  wait_for_child(starter_);
  if (message.empty()) throw CompilerFault(Cause::not_started, "a compile process ended as soon as it was started");
  if (message[0] != protocol::kHello) refuse_as_nvrtc(library_, message.back());
  return hello_ = protocol::Hello::of(message);
}

protocol::Result CompileProcess::run(const protocol::Message& request, const Lookup& lookup) {
  hello();
  deadline_ = Clock::now() + limits_.time;
  is_busy_ = true;
  send(request);
  protocol::Message message;
  bool has_spoken = false;
  try {
    for (; (message = receive()).size() == 2 && message[0] == protocol::kFind; has_spoken = true)
      send(lookup ? lookup(message[1]) : protocol::Message{protocol::kAbsent});
    if (!message.empty() && message[0] == protocol::kResult) {
      protocol::Result result = protocol::Result::of(message);
      is_busy_ = false;
      has_compiled_ = true;
      idle_since_ = Clock::now();
      return result;
    }
  } catch (const std::logic_error&) {
    message.clear();
  }
  if (message.size() == 2 && message[0] == protocol::kCrash) {
    const char* signal = ::strsignal(static_cast<int>(parse_integer(message[1]).value_or(0)));
    throw CompilerFault(Cause::crash,
                        fmt::format("the compiler crashed ({}). Very deep nesting and a lack of memory can do that; "
                                    "otherwise try another version of NVRTC",
                                    signal));
  }
  throw CompilerFault(has_spoken ? Cause::crash : Cause::gone_while_idle,
                      "the compiler was killed, perhaps because the machine ran out of memory; free some, or compile "
                      "fewer kernels at once");
}

}  // namespace warpkiln::detail
