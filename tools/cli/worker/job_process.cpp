#include "worker/job_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>

#include "base/durations.hpp"
#include "base/fail.hpp"
#include "remote/envelope.hpp"
#include "runtime/job_format.hpp"
#include "worker/confinement.hpp"

namespace warpkiln::cli {
namespace {

using Outcome = JobAnswer::Outcome;

constexpr char kArtifactMark = 'A';
constexpr char kFailureMark = 'F';
constexpr int kOutOfMemory = 3;

[[noreturn]] void fail_to_start() {
  fail(ErrorCode::unavailable, "cannot start a process: {}; check `ulimit -u` and `ulimit -n`", errno_text());
}

std::vector<char*> pointers_to(Strings& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

pid_t spawn(const JobLimits& limits, int input, int output) {
  Strings words{"warpkiln", std::string(kJobArgument), limits.nvrtc.string(), std::to_string(limits.memory),
                limits.confined ? "confined" : "unconfined"};
  Strings variables;
  if (const auto libraries = environment("LD_LIBRARY_PATH")) variables.push_back("LD_LIBRARY_PATH=" + *libraries);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  // In a group of its own, so that Ctrl-C lets it finish.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  pid_t child = -1;
  const int failure = ::posix_spawn(&child, "/proc/self/exe", &actions, &attributes, pointers_to(words).data(),
                                    pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = failure;
  if (failure != 0) fail_to_start();
  return child;
}

/// To the end of the input, or past the size of any artifact. Nothing if the deadline comes first.
std::optional<std::string> read_until(int descriptor, Deadline deadline) {
  std::string text;
  std::array<char, 65536> block{};
  while (text.size() <= kRemoteObjectBytes) {
    pollfd readable{descriptor, POLLIN, 0};
    if (has_passed(deadline)) return std::nullopt;
    if (::poll(&readable, 1, 50) <= 0) continue;
    const ssize_t count = ::read(descriptor, block.data(), block.size());
    if (count == 0 || (count < 0 && errno != EINTR)) break;
    if (count > 0) text.append(block.data(), static_cast<std::size_t>(count));
  }
  return text;
}

JobResult set_aside(std::string why, bool crashed = false) {
  return {std::nullopt, {Outcome::set_aside, std::move(why)}, crashed};
}

JobResult read_result(std::string_view output, int status, const JobLimits& limits) {
  const std::string memory = format_byte_size(limits.memory);
  if (WIFEXITED(status) && WEXITSTATUS(status) == kOutOfMemory) {
    return set_aside(fmt::format("it needs more than {} of memory (--job-memory)", memory));
  }
  if (output.size() > kRemoteObjectBytes) return set_aside("its cubin is larger than the remote may hold");
  if (WIFSIGNALED(status)) {
    return set_aside(fmt::format("its compiler was ended by signal {}; it may need more than {} (--job-memory)",
                                 WTERMSIG(status), memory),
                     true);
  }
  try {
    if (output.starts_with(kArtifactMark)) return {decode_artifact(output.substr(1))};
    JobAnswer failure = JobAnswer::parse(output.substr(std::min<std::size_t>(1, output.size())));
    if (failure.outcome != Outcome::compile_error) failure.outcome = Outcome::refused;
    return {std::nullopt, std::move(failure)};
  } catch (const RemoteError&) {
    return set_aside(fmt::format("its compiler gave no answer; it may need more than {} (--job-memory)", memory), true);
  }
}

void set_limit(int resource, rlim_t value) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(value, limit.rlim_max);
  if (::setrlimit(resource, &limit) != 0) fail(ErrorCode::unavailable, "cannot set a limit: {}", errno_text());
}

std::uint64_t address_space_in_use() {
  std::uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * static_cast<std::uint64_t>(::getpagesize());
}

/// Reads the job only once nothing else can be read.
Artifact compile_input(const fs::path& nvrtc, std::uint64_t memory, bool confined) {
  Log silence(LogLevel::off, {});
  Compiler compiler(nvrtc, silence);
  compiler.nvrtc();
  set_limit(RLIMIT_CORE, 0);
  set_limit(RLIMIT_AS, address_space_in_use() + memory);
  if (confined) confine(compiler.search().toolkit->include_dirs());
  return compiler.compile(parse_job(read_until(STDIN_FILENO, Deadline::max()).value_or("")));
}

[[noreturn]] void answer_and_exit(const Strings& words) {
  std::string output;
  try {
    const auto memory = parse_byte_size(words[1]).value_or(0);
    output = kArtifactMark + encode_artifact(compile_input(words[0], memory, words[2] != "unconfined"));
  } catch (const CompileError& error) {
    if (error.log().find("out of memory") != std::string::npos || error.log() == "NVRTC_ERROR_OUT_OF_MEMORY") {
      ::_exit(kOutOfMemory);
    }
    output = kFailureMark + JobAnswer{Outcome::compile_error, error.what(), {}, error.log(), error.options()}.format();
  } catch (const std::bad_alloc&) {
    ::_exit(kOutOfMemory);
  } catch (const std::exception& error) {
    output = kFailureMark + JobAnswer{Outcome::refused, error.what()}.format();
  }
  ::_exit(write_all(STDOUT_FILENO, output) ? 0 : 1);
}

}  // namespace

JobResult run_job_process(std::string_view job, const JobLimits& limits) {
  const FileDescriptor input(::memfd_create("job", MFD_CLOEXEC));
  std::array<int, 2> ends{-1, -1};
  if (!input || !write_all(input.get(), job) || ::lseek(input.get(), 0, SEEK_SET) != 0) fail_to_start();
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start();
  const FileDescriptor from_child(ends[0]);
  const pid_t child = spawn(limits, input.get(), FileDescriptor(ends[1]).get());

  const auto output = read_until(from_child.get(), deadline_in(limits.time));
  // One that has begun to exit keeps its status; one that only closed its output must not be waited for.
  ::kill(-child, SIGKILL);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (!output) return set_aside(fmt::format("it takes longer than {} (--job-time)", format_duration(limits.time)));
  return read_result(*output, status, limits);
}

int job_process_main(const Strings& words) {
  if (words.size() != 3 || ::chdir("/") != 0) return 2;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::syscall(SYS_close_range, 3, ~0U, 0) != 0) {
    for (int descriptor = 3; descriptor < 4096; ++descriptor) ::close(descriptor);
  }
  // Landlock binds a thread, so the one that compiles confines itself. This one only waits.
  run_on_large_stack([&] { answer_and_exit(words); });
  return 1;
}

}  // namespace warpkiln::cli
