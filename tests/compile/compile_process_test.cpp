// The processes that run NVRTC, in hosts that treat their children badly, and when the compiler itself fails.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "support/catch.hpp"
#include "support/kernels.hpp"

namespace warpkiln::test {
using namespace detail;
using namespace std::chrono_literals;
namespace {

/// It would keep the compiler busy for days.
Source endless_source() {
  return {.text = R"(
    template <int N, int M> struct Tree { static constexpr int value = Tree<N - 1, 2 * M % 1000003>::value ^ Tree<N - 1, (2 * M + 1) % 1000003>::value; };
    template <int M> struct Tree<0, M> { static constexpr int value = M; };
    __global__ void k(int* x) { *x = Tree<100, 1>::value; })",
          .entry = "k"};
}

int compiles_in(Engine& engine, int value) {
  return resolve(engine, tiny_source(value)).origin == Origin::compiled ? 0 : 1;
}

/// A compile process has used more CPU time than its start takes.
bool is_compiling() {
  const auto has_worked = [](int pid) {
    const Strings fields = split(read_file(fmt::format("/proc/{}/stat", pid)), ' ');
    return parse_integer(fields.at(13)) >= ::sysconf(_SC_CLK_TCK) / 2;
  };
  return std::ranges::any_of(compile_processes_of(::getpid()), has_worked);
}

std::ptrdiff_t open_sockets() {
  const fs::directory_iterator descriptors("/proc/self/fd");
  return std::count_if(begin(descriptors), end(descriptors), [](const fs::directory_entry& each) {
    std::error_code closed_meanwhile;
    return each.is_socket(closed_meanwhile);
  });
}

}  // namespace

TEST_CASE_METHOD(Sandbox, "a host compiles however it treats its children and descriptors, and never loads NVRTC") {
  if (reran_in_fresh_process()) return;
  std::function<void()> prepare;
  SECTION("it ignores SIGCHLD") {
    prepare = [] { std::signal(SIGCHLD, SIG_IGN); };
  }
  SECTION("it reaps every child") {
    prepare = [] {
      std::signal(SIGCHLD, [](int) {
        const int interrupted = errno;
        while (::waitpid(-1, nullptr, WNOHANG) > 0) continue;
        errno = interrupted;
      });
    };
  }
  SECTION("it has closed its standard descriptors") {
    prepare = [] {
      for (const int descriptor : {0, 1, 2}) ::close(descriptor);
    };
  }
  SECTION("it holds many descriptors and much memory") {
    prepare = [] {
      for (int count = 0; count < 900; ++count) ::open("/dev/null", O_RDONLY);
      ::mmap(nullptr, std::size_t{300} << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
             0);
    };
  }
  const Outcome outcome = ChildProcess([&] {
                            prepare();
                            const auto engine = make_engine(options());
                            if (compiles_in(*engine, 1) + compiles_in(*engine, 2) != 0 || is_loaded("libnvrtc"))
                              return 1;
                            if (::wait(nullptr) != -1) return 2;  // It has no child to wait for.
                            const std::vector<int> processes = compile_processes_of(::getpid());
                            if (processes.size() != 1) return 3;
                            const fs::directory_iterator descriptors(fmt::format("/proc/{}/fd", processes[0]));
                            return std::distance(begin(descriptors), end(descriptors)) < 10 ? 0 : 4;
                          }).wait();
  CHECK(outcome.status == 0);
}

TEST_CASE_METHOD(Sandbox, "no compile process outlives its host, even one that is killed and leaves a child") {
  const fs::path pids = files / "pids";
  ChildProcess host([&] {
    const auto engine = make_engine(options());
    engine->compiler().nvrtc();
    engine->pool().submit([engine] { resolve(*engine, endless_source()); });
    eventually(is_compiling);
    const pid_t child = ::fork();
    if (child != 0) write_file(pids, fmt::format("{} {}", ::getpid(), child));
    std::this_thread::sleep_for(10min);
    return 0;
  });
  REQUIRE(eventually([&] { return is_file(pids); }));
  int host_pid = 0;
  int child_pid = 0;
  std::ifstream(pids) >> host_pid >> child_pid;
  CHECK_FALSE(compile_processes_of(host_pid).empty());
  host.send(SIGKILL);
  host.wait();
  CHECK(eventually([&] { return compile_processes_of(host_pid).empty(); }));
  ::kill(child_pid, SIGKILL);
}

TEST_CASE_METHOD(Sandbox, "the processes end with their runtime") {
  const std::ptrdiff_t sockets = open_sockets();
  CHECK(compiles_in(*make_engine(options()), 1) == 0);
  // A process that ended only because it was idle would leave the host's end of its socket open.
  CHECK(eventually([&] { return compile_processes_of(::getpid()).empty() && open_sockets() == sockets; }));
}

TEST_CASE_METHOD(Sandbox, "a crash, a hang or the killing of the compiler fails that request alone") {
  Options chosen = options();
  std::future<void> killer;
  Source source = endless_source();
  std::string cause;
  SECTION("a crash") {
    source.text =
        "__global__ void k(int* x) { *x = " + std::string(1'000'000, '(') + "1" + std::string(1'000'000, ')') + "; }";
    cause = "crashed";
  }
  SECTION("a hang") {
    chosen.compile_timeout = 3s;
    cause = "WARPKILN_COMPILE_TIMEOUT";
  }
  SECTION("a kill, as for want of memory") {
    killer = std::async(std::launch::async, [] {
      eventually(is_compiling);
      for (const int pid : compile_processes_of(::getpid())) ::kill(pid, SIGKILL);
    });
    cause = "killed";
  }
  const auto engine = make_engine(chosen);
  CHECK_THAT(error_of([&] { resolve(*engine, source); }, ErrorCode::unavailable), has("compiling k") && has(cause));
  CHECK(eventually([] { return compile_processes_of(::getpid()).empty(); }));
  CHECK(engine->resolver().counters().compile_failures == 1);
  // On a loaded machine a small kernel can reach the short timeout too.
  for (int value = 1;; ++value) {
    try {
      CHECK(compiles_in(*engine, value) == 0);
      break;
    } catch (const Error& error) {
      REQUIRE_THAT(error.what(), has("WARPKILN_COMPILE_TIMEOUT"));
      REQUIRE(value < 40);
    }
  }
}

TEST_CASE_METHOD(Sandbox, "a process is scheduled with its host's session, out of the reach of its Ctrl-C") {
  const auto engine = make_engine(options());
  const int pid = engine->compiler().nvrtc().pid;
  CHECK(::getsid(pid) == ::getsid(0));
  CHECK(::getpgid(pid) != ::getpgid(0));
}

TEST_CASE_METHOD(Sandbox, "a process that died while idle is replaced") {
  const auto engine = make_engine(options());
  CHECK(compiles_in(*engine, 1) == 0);
  for (const int pid : compile_processes_of(::getpid())) ::kill(pid, SIGKILL);
  CHECK(compiles_in(*engine, 2) == 0);
}

TEST_CASE_METHOD(Sandbox, "neither earlier compiles nor the host's variables change a cubin") {
  const Source source{
      .text = "struct S { float* p[17]; };\n__global__ void k(S s, int i) { *s.p[i] = s.p[0][1] * s.p[0][2] + 1; }",
      .entry = "k"};
  const int sm = make_engine(options())->compiler().nvrtc().sms.back();
  const auto cubin = [&](Engine& engine) { return engine.compiler().compile(recipe_of(source, sm)).artifact->cubin; };
  const std::string alone = cubin(*make_engine(options()));

  const ScopedEnvironment flags("NVRTC_APPEND_FLAGS", "--fmad=false");
  const auto engine = make_engine(options());
  for (const char* option : {"-G", "-Xptxas=-O0", "--use_fast_math", "-lineinfo", "--maxrregcount=24", "--restrict"}) {
    Source earlier = tiny_source();
    earlier.options = {option};
    resolve(*engine, earlier, sm);
    CAPTURE(option);
    CHECK(bool(cubin(*engine) == alone));
  }
}

}  // namespace warpkiln::test
