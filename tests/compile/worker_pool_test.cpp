#include "compile/worker_pool.hpp"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

#include "support/catch.hpp"
#include "support/kernels.hpp"

namespace warpkiln::test {
using namespace detail;
using namespace std::chrono_literals;
namespace {

std::future<Resolved> resolve_in_background(const std::shared_ptr<Engine>& engine, const Source& source) {
  return engine->pool().submit([engine, source] { return resolve(*engine, source); });
}

}  // namespace

TEST_CASE("the pool runs as many tasks at once as it has threads, and no more") {
  constexpr int kThreads = 3;
  WorkerPool pool(kThreads);
  std::atomic<int> started = 0;
  std::latch release(1);
  std::vector<std::future<int>> results;
  for (int task = 0; task < 10; ++task) {
    results.push_back(pool.submit([&, task] {
      ++started;
      release.wait();
      return task;
    }));
  }
  CHECK(eventually([&] { return started == kThreads; }));
  std::this_thread::sleep_for(50ms);
  CHECK(started == kThreads);
  release.count_down();
  for (int task = 0; task < 10; ++task) CHECK(results[task].get() == task);
}

TEST_CASE("waiting tasks start by priority, and in order where that is equal") {
  WorkerPool pool(1);
  std::latch release(1);
  pool.submit([&] { release.wait(); }, 9);
  std::string order;
  std::vector<std::future<void>> results;
  for (const auto& task : std::vector<std::pair<char, std::size_t>>{{'a', 0}, {'b', 5}, {'c', 0}, {'d', 7}, {'e', 5}}) {
    results.push_back(pool.submit([&order, name = task.first] { order += name; }, task.second));
  }
  release.count_down();
  for (const auto& result : results) result.wait();
  CHECK(order == "dbeac");
}

TEST_CASE("a task that waits for another's result lets the pool start that one") {
  WorkerPool pool(1);
  std::promise<int> given;
  const std::shared_future<int> shared = given.get_future().share();
  std::latch queued(1);
  auto waiter = pool.submit([&] {
    queued.wait();
    WorkerPool::wait_for(shared);
    return shared.get();
  });
  pool.submit([&] { given.set_value(7); });
  queued.count_down();
  CHECK(waiter.get() == 7);
  CHECK(pool.submit([] { return 8; }).get() == 8);
}

TEST_CASE("a task's future carries its error, and outlives the pool") {
  std::future<void> failed;
  std::future<int> later;
  {
    WorkerPool pool(1);
    failed = pool.submit([] { throw std::runtime_error("no"); });
    later = pool.submit([] { return 7; });
  }
  CHECK_THROWS_WITH(failed.get(), "no");
  CHECK(later.get() == 7);
}

TEST_CASE_METHOD(Sandbox, "many recipes resolve in order, each compiled once") {
  std::vector<Recipe> recipes;
  for (const int value : {0, 1, 2, 1, 3, 0}) recipes.push_back(recipe_of(tiny_source(value)));
  std::vector<const Recipe*> pointers;
  for (const Recipe& recipe : recipes) pointers.push_back(&recipe);
  const auto engine = make_engine(options());
  const std::vector<Resolved> resolved = engine->resolve(pointers);
  REQUIRE(resolved.size() == recipes.size());
  for (std::size_t index = 0; index < recipes.size(); ++index) {
    CHECK(resolved[index].artifact->recipe_id == recipes[index].id);
  }
  CHECK(engine->resolver().counters().compiles == 4);
}

TEST_CASE_METHOD(Sandbox,
                 "with no threads or processes to be had, the caller compiles, stores nothing, and says so once") {
  fs::permissions(files.path(), fs::perms::all);
  files.write("value.h", "#include <cstdint>\nconstexpr std::int32_t kValue = 1;");
  const Source source{.file = files.write("k.cu", "#include \"value.h\"\n__global__ void k(int* x) { *x = kValue; }"),
                      .entry = "k"};
  ChildProcess child([&] {
    const rlimit none{0, 0};
    if (!give_up_root() || ::setrlimit(RLIMIT_NPROC, &none) != 0 || start_thread([] {})) return kSkippedStatus;
    const auto engine = make_engine(options());
    if (!is_file(engine->compiler().search().toolkit.value_or(Toolkit()).nvrtc)) return kSkippedStatus;
    if (resolve_in_background(engine, tiny_source()).get().origin != Origin::compiled) return 1;
    if (resolve(*engine, source).origin != Origin::compiled || resolve(*engine, source).origin != Origin::memory)
      return 2;
    return engine->cache()->totals().entries == 0 && log.warnings().size() == 1 ? 0 : 3;
  });
  const Outcome outcome = child.wait();
  if (outcome.status == kSkippedStatus) return skip("this system does not enforce a limit on threads");
  INFO(outcome.err);
  CHECK(outcome.status == 0);
}

TEST_CASE_METHOD(Sandbox, "a child that is forked during a compile can compile") {
  const auto engine = make_engine(options());
  engine->compiler().nvrtc();
  auto running = resolve_in_background(engine, slow_source(1));
  for (int value = 2; value < 8; ++value) resolve_in_background(engine, tiny_source(value));
  REQUIRE(eventually([&] { return engine->resolver().counters().misses > 0; }));
  std::this_thread::sleep_for(GENERATE(0ms, 30ms));

  ChildProcess child([&] {
    const bool own = resolve_in_background(engine, tiny_source(100)).get().origin == Origin::compiled;
    return own && resolve(*engine, slow_source(1)).artifact ? 0 : 1;
  });
  const Outcome outcome = child.wait();
  INFO(outcome.err);
  CHECK(outcome.status == 0);
  CHECK(running.get().artifact);
  CHECK(eventually([&] { return engine.use_count() == 1; }));
  CHECK(engine->cache()->verify() == Strings());
}

TEST_CASE_METHOD(Sandbox, "exit during a compile is clean") {
  constexpr int kStatus = 42;
  const auto delay = GENERATE(0ms, 10ms, 40ms, 150ms);
  const auto start_compiles = [&] {
    const auto engine = make_engine({.cache_dir = ""});
    for (int value = 0; value < 20; ++value) resolve_in_background(engine, slow_source(value));
    std::this_thread::sleep_for(delay);
  };
  std::function<void()> work_and_exit;
  SECTION("of the main thread's") { work_and_exit = start_compiles; }
  SECTION("of another thread's") {
    work_and_exit = [&] { std::thread(start_compiles).join(); };
  }
  SECTION("from another thread") {
    work_and_exit = [&] {
      start_compiles();
      std::thread([] { std::exit(kStatus); }).join();
    };
  }
  const Outcome outcome = ChildProcess([&]() -> int {
                            work_and_exit();
                            std::exit(kStatus);
                          }).wait();
  CAPTURE(delay.count(), outcome.err);
  CHECK(outcome.status == kStatus);
}

}  // namespace warpkiln::test
