// The compile process: warpkiln-nvrtc NVRTC HOST_PID MEMORY_LIMIT confined|unconfined, with a socket as its input.
// The library carries this executable within itself, so it depends on the C library alone.
#include <fcntl.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <optional>

#include "compile_process/confinement.hpp"
#include "compile_process/linker.hpp"
#include "compile_process/nvrtc.hpp"
#include "compile_process/program/file_calls.hpp"
#include "compile_process/program/fixed_addresses.hpp"
#include "compile_process/program/host_link.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::size_t kStackBytes = std::size_t{256} << 20;  // Address space only; pages are touched on demand.

struct Setup {
  std::string library;
  rlim_t memory_limit;  // Zero for none.
  bool confined;
  std::optional<Nvrtc> nvrtc{};
  protocol::Hello hello{};
};

/// A host that waits for all of its children must not wait for this one, nor a Ctrl-C end a compile under its feet.
void leave_host_family() {
  if (::fork() > 0) ::_exit(0);
  ::setpgid(0, 0);  // A session of its own would also be scheduled apart from the host, whatever the host's priority.
  ::prctl(PR_SET_NAME, "warpkiln-nvrtc");
  if (::syscall(__NR_close_range, 3, ~0U, 0) != 0) {  // Before Linux 5.9.
    for (long descriptor = ::sysconf(_SC_OPEN_MAX); descriptor >= 3; --descriptor)
      ::close(static_cast<int>(descriptor));
  }
  // If the machine runs out of memory, the compiler is to go before the host.
  const int score = ::openat(AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY);
  [[maybe_unused]] const ssize_t written = ::write(score, "1000", 4);
  ::close(score);
}

void set_limit(int resource, rlim_t value, bool for_good) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = std::min(value, limit.rlim_max);
  if (for_good) limit.rlim_max = limit.rlim_cur;
  ::setrlimit(resource, &limit);
}

rlim_t address_space_in_use() {
  std::array<char, 32> pages{};
  const int file = ::openat(AT_FDCWD, "/proc/self/statm", O_RDONLY);
  [[maybe_unused]] const ssize_t count = ::read(file, pages.data(), pages.size() - 1);
  ::close(file);
  return std::strtoull(pages.data(), nullptr, 10) * static_cast<rlim_t>(::getpagesize());
}

[[noreturn]] void give_up(const std::exception& error) {
  send_to_host({protocol::kFailure, error.what()});
  ::_exit(1);
}

void load_nvrtc(Setup& setup) {
  const auto load = [&] { setup.nvrtc.emplace(setup.library); };
  // A stranger's source keeps the protection of random addresses.
  const bool is_fixed = !setup.confined && load_at_fixed_addresses(load);
  if (setup.confined) load();
  setup.hello = setup.nvrtc->description();
  setup.hello.pid = ::getpid();
  if (!is_fixed) setup.hello.address_layout.clear();
}

void* serve(void* argument) {
  const Setup& setup = *static_cast<const Setup*>(argument);
  report_crashes();
  try {
    if (setup.memory_limit != 0) set_limit(RLIMIT_AS, address_space_in_use() + setup.memory_limit, true);
    if (setup.confined) confine();  // It binds a thread, and the other one only waits.
  } catch (const std::exception& error) {
    give_up(error);
  }
  send_to_host(setup.hello.message());
  while (true) {
    const protocol::Message message = receive_from_host(protocol::kIdleSeconds);
    if (message.at(0) == protocol::kLink) {
      send_to_host(link_with_nvjitlink(protocol::LinkRequest::of(message)).message());
      continue;
    }
    const auto request = protocol::Request::of(message);
    begin_file_calls(request);
    set_limit(RLIMIT_FSIZE, request.most_precompiled_bytes == 0 ? RLIM_INFINITY : request.most_precompiled_bytes,
              false);
    send_to_host(setup.nvrtc->compile(request).message());
  }
}

void start_serving(Setup& setup) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t thread{};
  const int failure = pthread_create(&thread, &attributes, serve, &setup);
  // The host takes a process that ends before it has spoken for one that could not be started.
  if (failure != 0) ::_exit(1);
}

}  // namespace
}  // namespace warpkiln::detail

int main(int argc, char** argv) {
  using namespace warpkiln::detail;
  if (argc != 5) return 2;
  leave_host_family();
  set_limit(RLIMIT_CORE, 0, true);
  std::signal(SIGXFSZ, SIG_IGN);
  ::setenv("NVRTC_PCH_HEAP_SIZE", std::to_string(kPrecompiledHeapBytes).c_str(), 1);
  ::tzset();
  prepare_file_calls();
  Setup setup{argv[1], std::strtoull(argv[3], nullptr, 10), std::string_view(argv[4]) != "unconfined"};
  try {
    load_nvrtc(setup);
  } catch (const std::exception& error) {
    give_up(error);
  }
  [[maybe_unused]] const int moved = ::chdir("/");  // So as not to keep the host's folder busy.
  start_serving(setup);
  end_with_host(std::atoi(argv[2]));
}
