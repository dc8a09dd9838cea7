#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <deque>

#include "base/stopwatch.hpp"
#include "record/job_format.hpp"
#include "remote/http_client.hpp"
#include "remote/job_queue.hpp"
#include "remote/servers.hpp"

namespace warpkiln::test {
using namespace detail;
using namespace std::chrono_literals;
namespace {

bool lacks_landlock() {
  if (lacks_redis()) return true;
  const bool absent = ::syscall(SYS_landlock_create_ruleset, nullptr, 0, 1) < 1;
  if (absent) skip("this kernel has no Landlock, so a worker takes no plain source");
  return absent;
}

/// Makes this process see a kernel that has no Landlock.
bool hide_landlock() {
  std::array<sock_filter, 4> steps{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_landlock_create_ruleset, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{steps.size(), steps.data()};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

class RunningWorker {
 public:
  RunningWorker(const std::string& url, Strings arguments, bool with_landlock = true)
      : process_([&] {
          const ScopedEnvironment scope("WARPKILN_REMOTE", url);
          arguments.insert(arguments.begin(), {cli_path(), "worker", "--json", "-j", "1"});
          std::vector<char*> words(arguments.size() + 1, nullptr);
          for (std::size_t index = 0; index < arguments.size(); ++index) words[index] = arguments[index].data();
          std::fprintf(stderr, "%d\n", ::getpid());
          return with_landlock || hide_landlock() ? ::execv(words[0], words.data()) : 1;
        }) {
    const bool started = eventually([&] { return said("Serving") || said("warpkiln:"); });
    REQUIRE_THAT(log(), has("Serving"));
    REQUIRE(started);
  }

  std::string log() const { return process_.err(); }
  bool said(std::string_view words) const { return log().find(words) != std::string::npos; }
  void send(int signal) const { process_.send(signal); }
  JsonField stop() {
    send(SIGTERM);
    return report_of(process_);
  }

  /// Waits until a job's process has confined itself and worked a while, and stops it there.
  int catch_job() const {
    const auto worker = static_cast<int>(parse_integer(split(log(), '\n').at(0)).value());
    int found = 0;
    REQUIRE(eventually([&] {
      for (const int pid : compile_processes_of(worker)) {
        try {
          for (const auto& thread : fs::directory_iterator(fmt::format("/proc/{}/task", pid))) {
            const bool has_worked = parse_integer(split(read_file(thread.path() / "stat"), ' ').at(13)) >= 3;
            if (has_worked && read_file(thread.path() / "status").find("NoNewPrivs:\t1") != std::string::npos)
              found = pid;
          }
        } catch (const std::exception&) {
          continue;  // It ended meanwhile.
        }
      }
      return found != 0;
    }));
    REQUIRE(::kill(found, SIGSTOP) == 0);
    return found;
  }

 private:
  ChildProcess process_;
};

struct Service {
  std::string url(const std::string& more = "wait=10m") const { return redis.url("lease=2s&" + more); }
  std::unique_ptr<RunningWorker> worker(Strings arguments = {}, bool with_landlock = true) const {
    arguments.insert(arguments.end(), {"--sign", key});
    return std::make_unique<RunningWorker>(url(), arguments, with_landlock);
  }
  /// A new one, with no compiler, that trusts the workers' key.
  Host& host(const std::string& more = "wait=10m") {
    return hosts.emplace_back(url(more)).without_compiler().trusting(key);
  }
  std::unique_ptr<ChildProcess> ask(const Source& source) {
    const Host& asker = host();
    return asker.start(asker.compile_words(source));
  }
  std::int64_t queued() const { return redis.run({"XLEN", "warpkiln:v1/queue"}).number; }

  RedisServer redis{"hunter2"};
  Scratch files;
  fs::path key = make_key(files, "fleet.key");
  std::deque<Host> hosts;
};

std::string origin_in(ChildProcess& compile) {
  return report_of(compile).at("kernels").items().at(0).at("origin").text();
}

}  // namespace

TEST_CASE("hosts with no NVRTC get one signed compile of gated_gemm from a worker, which counts it", "[ops]") {
  if (lacks_redis() || lacks_curl()) return;
  Service service;
  const auto worker = service.worker({"--metrics", "0", "--metrics-file", service.files / "worker.prom"});
  std::vector<std::unique_ptr<ChildProcess>> askers;
  for (int index = 0; index < 4; ++index)
    askers.push_back(service.host().start({"compile", "gated_gemm", "--arch", "90"}));
  std::size_t kernels = 0;
  for (const auto& asker : askers) {
    const auto list = report_of(*asker).at("kernels").items();
    kernels = list.size();
    for (const JsonField& kernel : list) CHECK(kernel.at("origin").text() == "remote");
  }
  const std::string counted = fmt::format("warpkiln_worker_jobs_total{{outcome=\"compiled\"}} {}\n", kernels);
  CHECK(eventually([&] { return read_file(service.files / "worker.prom").find(counted) != std::string::npos; }));
  const ScopedEnvironment scope("no_proxy", "*");
  HttpClient scraper(RemoteAddress::parse(split(split(worker->log(), '\n').at(1), ' ').back().substr(0, 22)));
  CHECK_THAT(scraper.request("metrics", std::nullopt, {}, deadline_in(60s)).body,
             has(counted) && has("# TYPE warpkiln_worker_compile_seconds histogram\n") &&
                 has(fmt::format("warpkiln_worker_compile_seconds_count {}\n", kernels)));
  CHECK(scraper.request("other", std::nullopt, {}, deadline_in(60s)).status == 404);
  CHECK_THAT(worker->log(), !has("hunter2"));
  CHECK(worker->stop().at("compiled").integer() == std::int64_t(kernels));
  CHECK(service.queued() == 0);
  CHECK(service.redis.run({"XINFO", "CONSUMERS", "warpkiln:v1/queue", "workers"}).items.empty());
}

TEST_CASE("a worker's cubin is the host's own, its errors reach the host, and it mends a damaged entry") {
  if (lacks_landlock()) return;
  Service service;
  const auto worker = service.worker();
  const Source source{.text = "#include <cuda_fp16.h>\n__global__ void k(__half* x) { *x = __float2half(2); }",
                      .entry = "k",
                      .options = {"--use_fast_math"}};
  const std::uint64_t own = resolve_afresh(Sandbox(), source).artifact->checksum();
  CHECK(service.host().resolve(source).artifact->checksum() == own);
  service.redis.run({"APPEND", service.redis.key("*kernels/*/???????*"), "x"});
  CHECK(service.host().resolve(source).artifact->checksum() == own);

  try {
    service.host().resolve({.text = "\n__global__ void k() { missing(); }", .entry = "k"});
    FAIL("it compiled");
  } catch (const CompileError& error) {
    CHECK_THAT(error.what(), has("on a worker") && has("source.cu(2)"));
    CHECK_THAT(error.log(), has("\"missing\" is undefined"));
  }
  Source greedy = tiny_source();
  greedy.options = {"--split-compile=0"};
  CHECK_THAT(service.host().why_missing(greedy), has("do not take the option --split-compile"));
}

TEST_CASE("launches, preloading and background mode all reach a worker") {
  if (lacks_redis()) return;
  Service service;
  Host& host = service.host();
  host.settings.compile = CompileMode::background;
  const auto worker = service.worker({"--templates", host.folder()});
  const Runtime runtime(host.settings);
  const Specialisation fill = runtime.load_template(host.folder()).specialise();
  CHECK(launch_fill(fill, 10).block[0] == 64);
  worker->send(SIGSTOP);
  CHECK(launch_fill(fill, 5000).block[0] == 64);
  worker->send(SIGCONT);
  CHECK(eventually([&] { return launch_fill(fill, 5000).block[0] == 128; }));
  const fs::path workload = host.files.write("all.json", R"({"format": 1, "problems": [{"template": "fill"}]})");
  CHECK(runtime.preload(workload) == Deployment::kKernels);
  CHECK(runtime.counters().remote_hits == Deployment::kKernels);
}

TEST_CASE("a host waits for a worker for a bounded time, once") {
  if (lacks_redis()) return;
  Service service;
  CHECK_THAT(service.host("wait=200ms").why_missing(tiny_source()), has("start `warpkiln worker`"));
  CHECK(service.redis.run({"TTL", "warpkiln:v1/queue"}).number > 0);
  service.worker()->stop();
  CHECK(service.redis.run({"TTL", "warpkiln:v1/queue"}).number == -1);

  const auto engine = make_engine(service.host("wait=1s&retry=10m").settings);
  const Stopwatch stopwatch;
  CHECK_THROWS_WITH(resolve(*engine, tiny_source(1)), has("no worker answered within 1 s"));
  CHECK(stopwatch.seconds() >= 1);
  const std::int64_t queued = service.queued();
  for (int value = 2; value < 22; ++value) CHECK_THROWS_WITH(resolve(*engine, tiny_source(value)), has("a moment ago"));
  CHECK(service.queued() == queued);
}

TEST_CASE("a dead worker's job is taken over, and a live one's is not") {
  if (lacks_landlock()) return;
  // A worker that is starved of CPU rightly loses its job, but one that cannot renew its claim does so in every try.
  CHECK(eventually([] {
    Service service;
    const auto first = service.worker();
    const auto asker = service.ask(lengthy_source(1));
    first->catch_job();
    const auto second = service.worker();
    std::this_thread::sleep_for(3s);
    const RedisReply pending = service.redis.run({"XPENDING", "warpkiln:v1/queue", "workers", "-", "+", "1"});
    if (pending.items.empty() || pending.at(0).at(3).number != 1) return false;
    first->send(SIGKILL);
    CHECK(origin_in(*asker) == "remote");
    CHECK(second->stop().at("takeovers").integer() == 1);
    return true;
  }));
}

TEST_CASE("a job outlives its compiler, its server, and a request to stop") {
  if (lacks_landlock()) return;
  Service service;
  const auto worker = service.worker();
  auto asker = service.ask(lengthy_source(1));
  ::kill(worker->catch_job(), SIGKILL);
  CHECK(origin_in(*asker) == "remote");

  asker = service.ask(lengthy_source(2));
  int job = worker->catch_job();
  service.redis.kill();
  ::kill(job, SIGCONT);
  REQUIRE(eventually([&] { return worker->said("Waiting for"); }));
  service.redis.start();
  CHECK(origin_in(*asker) == "remote");

  asker = service.ask(lengthy_source(3));
  job = worker->catch_job();
  worker->send(SIGINT);
  ::kill(job, SIGCONT);
  CHECK(origin_in(*asker) == "remote");
}

TEST_CASE("a job that is waiting when the server loses it is posted again") {
  if (lacks_landlock()) return;
  Service service;
  service.worker()->stop();
  const auto asker = service.ask(tiny_source());
  REQUIRE(eventually([&] { return service.queued() == 1; }));
  service.redis.kill();
  service.redis.start();
  const auto worker = service.worker();
  CHECK(origin_in(*asker) == "remote");
}

TEST_CASE("a job under which three workers die is set aside") {
  if (lacks_landlock()) return;
  Service service;
  service.worker()->stop();
  const auto asker = service.ask(lengthy_source(5));
  for (int death = 0; death < 3; ++death) service.worker()->catch_job();
  const auto survivor = service.worker();
  const Outcome outcome = asker->wait();
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, has("set it aside: 3 workers died"));
  CHECK_THAT(service.host().why_missing(lengthy_source(5)), has("set it aside"));
  CHECK(service.redis.run({"XLEN", "warpkiln:v1/set-aside"}).number == 1);
  CHECK(service.host().origin_of(tiny_source()) == Origin::remote);
}

TEST_CASE("a job is held to its time and its memory") {
  if (lacks_landlock()) return;
  Service service;
  auto worker = service.worker({"--job-time", "300ms"});
  CHECK_THAT(service.host().why_missing(lengthy_source(50)), has("longer than 300 ms"));
  worker->stop();
  worker = service.worker({"--job-memory", "16M"});
  const Source huge{.text = "__device__ char table[1 << 30] = {1};\n__global__ void k(int i) { ++table[i]; }",
                    .entry = "k"};
  CHECK_THAT(service.host().why_missing(huge), has("set it aside") && has("--job-memory"));
  CHECK(service.host().origin_of(tiny_source()) == Origin::remote);
}

TEST_CASE("a job's process has no key, no password and no files") {
  if (lacks_landlock()) return;
  Service service;
  const auto worker = service.worker();
  // The include is in a toolkit header, where no reading of the job can see it.
  service.files.write("private/memory.h", "#error the private file was read\n");
  const Source prying{.text = fmt::format("#include <thrust/detail/config.h>\n#undef __THRUST_DEVICE_SYSTEM_ROOT\n"
                                          "#define __THRUST_DEVICE_SYSTEM_ROOT {}\n"
                                          "#include <thrust/universal_allocator.h>\n",
                                          (service.files / "private").string()),
                      .entry = "k"};
  CHECK_THROWS_WITH(resolve_afresh(Sandbox(), prying), has("the private file was read"));
  CHECK_THROWS_WITH(service.host().resolve(prying), has("private/memory.h") && !has("was read"));

  const auto asker = service.ask(lengthy_source(5));
  const fs::path job = fmt::format("/proc/{}", worker->catch_job());
  CHECK_THAT(read_file(job / "environ") + read_file(job / "cmdline"), !has("hunter2") && !has("fleet.key"));
  for (const auto& descriptor : fs::directory_iterator(job / "fd")) {
    std::error_code closed;
    if (descriptor.path().filename() == "0") continue;  // Its link to the worker.
    CHECK_THAT(fs::read_symlink(descriptor, closed).string(), !has("socket") && !has("fleet.key"));
  }
}

TEST_CASE("a worker compiles a tree with computed includes, and asks for the files that the toolkit's headers need") {
  if (lacks_landlock()) return;
  Service service;
  const auto worker = service.worker();
  service.files.write("include/lib/value.h", "constexpr int kValue = 1;");
  Source source{
      .text = "#define LIB(name) <lib/name>\n#include LIB(value.h)\n__global__ void k(int* x) { *x = kValue; }",
      .entry = "k",
      .include_dirs = {service.files / "include"}};
  CHECK(bool(service.host().resolve(source).artifact->cubin == resolve_afresh(Sandbox(), source).artifact->cubin));

  service.files.write("include/cuda_fp16.hpp", "#error a header beside its includer comes first");
  source.text.insert(0, "#include <cuda_fp16.h>\n");
  CHECK(bool(service.host().resolve(source).artifact->cubin == resolve_afresh(Sandbox(), source).artifact->cubin));
}

TEST_CASE("a worker signs nothing under an id that the job only claims") {
  if (lacks_redis()) return;
  const Service service;
  const auto worker = service.worker();
  JobQueue queue(std::make_shared<RedisClient>(RemoteAddress::parse(service.url())));
  const auto answer_to = [&](int claimed, const std::string& job) {
    const std::string id = recipe_of(tiny_source(claimed)).id.hex();
    queue.post(id, "", job);
    REQUIRE(eventually([&] { return queue.status(id).is_answered(); }));
    return JobAnswer::parse(queue.status(id).state).message;
  };
  service.redis.run({"XADD", "warpkiln:v1/queue", "*", "stray", "entry"});
  CHECK_THAT(answer_to(1, format_job(recipe_of(tiny_source(2)))), has("does not give the recipe id"));
  CHECK_THAT(answer_to(2, "\xff{"), has("the job"));
  CHECK(service.redis.keys("*kernels*").empty());
  CHECK(worker->stop().at("refused").integer() == 3);
}

TEST_CASE("without Landlock a worker serves only built-in and registered templates", "[ops]") {
  if (lacks_redis()) return;
  Service service;
  const Host& host = service.host();
  const auto worker = service.worker({"--templates", host.folder()}, false);
  const auto compile = [&](const std::string& what, int status) {
    return host.run({"compile", what, "--arch", "90"}, status);
  };
  CHECK(compile(host.folder(), 0).at("kernels").items().at(0).at("origin").text() == "remote");
  CHECK(compile("sum_rows", 0).at("kernels").items().at(0).at("origin").text() == "remote");
  host.change_source();
  CHECK_THAT(compile(host.folder(), 1).at("error").at("message").text(), has("for want of Landlock"));
  CHECK_THAT(host.why_missing(tiny_source()), has("only built-in and registered"));
  CHECK(!worker->stop().at("confined").flag());
}

TEST_CASE("a worker that cannot serve says why") {
  if (lacks_redis()) return;
  const ReservedPort closed;
  const std::string url = "redis://:hunter2@" + closed.host() + "?trust=unsigned";
  const auto complaint = [](const Host& host, Strings words, int status) {
    words.insert(words.begin(), "worker");
    return host.run(words, status).at("error").at("message").text();
  };
  CHECK_THAT(complaint(Host(""), {}, 2), has("set WARPKILN_REMOTE"));
  CHECK_THAT(complaint(Host("http://" + closed.host()), {}, 2), has("needs a Redis"));
  CHECK_THAT(complaint(Host(url), {"--job-time", "long"}, 2), has("such as 90s"));
  CHECK_THAT(complaint(Host(url).trusting("key"), {}, 2), has("add --sign"));
  CHECK_THAT(complaint(Host("redis://" + closed.host()), {}, 2), has("add --sign") && has("trust=unsigned"));
  const Scratch files;
  const std::string key = make_key(files, "key");
  const RedisServer redis;
  CHECK_THAT(complaint(Host(redis.url()), {"--sign", key, "--metrics-file", key}, 2), has("would replace"));
  CHECK_THAT(complaint(Host(redis.url()), {"--sign", key, "--metrics", "localhost"}, 2), has("must be PORT"));
  const RunningWorker first(redis.url(), {"--sign", key, "--metrics", "0"});
  const std::string taken = split(split(first.log(), '\n').at(1), '/').at(1);
  CHECK_THAT(complaint(Host(redis.url()), {"--sign", key, "--metrics", taken}, 1), has("already in use"));
  CHECK_THAT(complaint(Host(url).without_compiler(), {}, 1), has("NVRTC"));
  CHECK_THAT(complaint(Host(url), {}, 1), has("Connection refused") && !has("hunter2"));
}

}  // namespace warpkiln::test
