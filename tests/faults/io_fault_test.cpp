// Fails each of SQLite's calls to the file system in turn, or kills the process in it.
#include <atomic>
#include <csignal>

#include "faults/faulty_vfs.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"
#include "support/samples.hpp"
#include "warpkiln/warpkiln.hpp"

namespace warpkiln::test {
namespace {

using namespace detail;

constexpr std::size_t kBytes = 10'000;  // More than a page.

struct Errno {
  const char* name;
  int (*status)(IoCall);
};

const Recipe& numbered(int number) {
  static std::map<int, Recipe> recipes;
  if (!recipes.contains(number)) recipes.emplace(number, recipe_of(tiny_source(number)));
  return recipes.at(number);
}

TuningRecord record_of(int number) {
  TuningRecord record;
  record.kernel = "scale";
  record.sm = 90;
  record.sizes = {{"rows", number}};
  return record;
}

/// Both databases of a cache that has room for four kernels.
struct Stores {
  Stores(const fs::path& folder, const LogCatcher& catcher)
      : log(LogLevel::warn, catcher.callback()), cache(folder, 4 * kBytes, log), tuning(folder, log) {}

  void put(int number) { cache.put(numbered(number), stand_in_artifact(numbered(number), kBytes)); }
  bool holds(int number) {
    const ArtifactPtr found = cache.find({numbered(number).id, std::nullopt, true});
    if (found && found->cubin != stand_in_artifact(numbered(number), kBytes)->cubin) std::abort();
    return found != nullptr;
  }

  Log log;
  DiskCache cache;
  TuningStore tuning;
};

/// A session of every kind of use, on a new cache or on one with the kernels 0, 1 and 2 and a tuning record.
class Session {
 public:
  explicit Session(bool warm) : warm_(warm) {
    if (!warm) return;
    const FaultyVfs without_syncs([](IoCall) { return SQLITE_OK; });
    Stores stores(sandbox_.cache_dir(), sandbox_.log);
    for (const int number : {0, 1, 2}) stores.put(number);
    stores.tuning.save({record_of(0)});
  }

  /// Returns a letter for each write that was reported done, and gives it to `report` as well.
  std::string run(const std::function<void(char)>& report = [](char) {}) const {
    std::string done;
    const auto acknowledge = [&](char write) {
      done += write;
      report(write);
    };
    const auto upkeep = [](const auto& work) {
      try {
        work();
      } catch (const Error& error) {
        if (error.code() != ErrorCode::io) throw;
      }
    };
    Stores stores(sandbox_.cache_dir(), sandbox_.log);
    stores.holds(2);
    for (const int number : {3, 4}) {  // In a warm cache, the second evicts kernel 0.
      stores.put(number);
      if (warnings().empty()) acknowledge(static_cast<char>('0' + number));
    }
    stores.tuning.records("scale", 90);
    upkeep([&] {
      stores.tuning.save({record_of(1)});
      acknowledge('t');
    });
    upkeep([&] { stores.cache.verify(); });
    upkeep([&] { stores.cache.prune(4 * kBytes); });
    stores.holds(1);
    return done;
  }

  void check_whole(const std::string& done) const {
    const FaultyVfs without_syncs([](IoCall) { return SQLITE_OK; });
    const LogCatcher later;
    Stores stores(sandbox_.cache_dir(), later);
    for (const char* name : {"kernels.db.damaged", "tuning.db.damaged"})
      REQUIRE_FALSE(is_file(sandbox_.cache_dir() / name));
    const std::string committed = (warm_ ? "12" : "") + done;
    for (const char write : committed) REQUIRE((write == 't' || stores.holds(write - '0')));
    const TuningRecords records = stores.tuning.all();
    if (warm_) REQUIRE(records.at(0) == record_of(0));
    if (committed.ends_with('t')) REQUIRE(records.at(warm_ ? 1 : 0) == record_of(1));
    REQUIRE(stores.cache.verify() == Strings());
    stores.put(5);
    REQUIRE(stores.holds(5));
    REQUIRE(later.warnings() == Strings());
  }

  Strings warnings() const { return sandbox_.log.warnings(); }

 private:
  bool warm_;
  Sandbox sandbox_;
};

std::function<int(IoCall)> kill_in_call(int doomed) {
  return [left = std::make_shared<std::atomic<int>>(doomed)](IoCall) {
    return (*left)-- == 0 ? std::raise(SIGKILL) : SQLITE_OK;
  };
}

TEST_CASE("an I/O error in any call costs one warning at most, and nothing that was committed") {
  const auto fault = GENERATE(Errno{"EIO", on_eio}, Errno{"ESTALE", on_estale}, Errno{"ENOSPC", on_enospc},
                              Errno{"EDQUOT", on_edquot}, Errno{"ENOLCK", on_enolck});
  const bool lasting = GENERATE(false, true);
  const bool warm = GENERATE(true, false);
  // Each would wait two seconds for its lock, so the next test has this case.
  if (lasting && fault.status == on_enolck) return;
  if (!full_run() && fault.status != on_eio && (!warm || lasting != (fault.status == on_enospc))) return;
  int doomed = 0;
  for (bool reached = true; reached; ++doomed) {
    CAPTURE(fault.name, lasting, warm, doomed);
    const Session session(warm);
    int calls = 0;
    std::string done;
    {
      const FaultyVfs vfs([&](IoCall call) {
        if (fault.status(call) == SQLITE_OK) return SQLITE_OK;
        const int position = calls++;
        return position == doomed || (lasting && position > doomed) ? fault.status(call) : SQLITE_OK;
      });
      done = session.run();
    }
    reached = calls > doomed;
    CAPTURE(done, session.warnings());
    REQUIRE(session.warnings().size() <= 1);
    if (!reached) REQUIRE(done == "34t");
    session.check_whole(done);
  }
  CHECK(doomed > 10);
}

TEST_CASE_METHOD(Sandbox, "while the file system fails, kernels come from memory after one warning") {
  const auto fault = GENERATE(Errno{"EIO", on_eio}, Errno{"ESTALE", on_estale}, Errno{"ENOSPC", on_enospc},
                              Errno{"EDQUOT", on_edquot}, Errno{"ENOLCK", on_enolck});
  CAPTURE(fault.name);
  resolve_afresh(*this, tiny_source(0));
  {
    const FaultyVfs vfs(fault.status);
    const auto engine = make_engine(options());
    for (const int value : {1, 2}) {
      CHECK(resolve(*engine, tiny_source(value)).origin == Origin::compiled);
      CHECK(resolve(*engine, tiny_source(value)).origin == Origin::memory);
    }
  }
  REQUIRE(log.warnings().size() == 1);
  CHECK_THAT(log.warnings()[0], has("kernels.db") && has("WARPKILN_CACHE_DIR"));
  CHECK(resolve_afresh(*this, tiny_source(0)).origin == Origin::cache);
}

TEST_CASE("a kill in any call leaves all that was committed whole") {
  const bool warm = GENERATE(true, false);
  int doomed = 0;
  for (bool killed = true; killed; ++doomed) {
    const Session session(warm);
    const Outcome outcome = ChildProcess([&] {
                              const FaultyVfs vfs(kill_in_call(doomed));
                              session.run([](char write) { std::fputc(write, stderr); });
                              return 0;
                            }).wait();
    CAPTURE(warm, doomed, outcome.err);
    killed = outcome.status == 128 + SIGKILL;
    if (!killed) REQUIRE(outcome.err == "34t");
    session.check_whole(outcome.err);
  }
  CHECK(doomed > 100);
}

TEST_CASE_METHOD(Samples, "a tuning run that is killed in any call keeps the earlier records, and can be run again") {
  const auto tune = [&](int count) {
    const Runtime runtime(options());
    runtime.load_template(files / "fill");
    return runtime.tune("fill", {{"count", count}}).size();
  };
  const auto records = [&] { return make_engine(options())->tuning_store()->all(); };
  tune(2000);
  const TuningRecords earlier = records();
  REQUIRE(earlier.size() == 1);
  int doomed = 0;
  for (bool killed = true; killed; doomed += full_run() ? 1 : 3) {
    const Outcome outcome = ChildProcess([&] {
                              const FaultyVfs vfs(kill_in_call(doomed));
                              return tune(500) == 1 ? 0 : 1;
                            }).wait();
    CAPTURE(doomed, outcome.err);
    killed = outcome.status == 128 + SIGKILL;
    if (!killed) REQUIRE(outcome.status == 0);
    REQUIRE(records().at(0) == earlier[0]);
  }
  CHECK(doomed > 30);
  CHECK(records().size() == 2);
  CHECK(log.warnings() == Strings());
}

}  // namespace
}  // namespace warpkiln::test
