#include <algorithm>
#include <climits>

#include "support/catch.hpp"
#include "support/kernels.hpp"
#include "tuning/book.hpp"
#include "tuning/table_index.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

constexpr const char* kCard = "NVIDIA H100 80GB HBM3";

struct Library {
  Scratch files;
  std::shared_ptr<const KernelTemplate> kernel = KernelTemplate::load(write_template(files, R"json(
    "static": {"N": {"type": "int", "default": 128}, "T": {"type": "dtype", "default": "bf16"}},
    "dynamic": {"rows": {"buckets": [100, 1000, 10000]}},
    "tunables": {"TILE": {"candidates": [1, 2, 4, 8, 16], "default": 1}},
    "constraints": ["TILE <= N / 8"],
    "launch": {"grid": 1, "block": 32}, "arguments": [])json"));
  TuningRecords own;
  TuningRecords shipped;

  TuningRecord record(std::int64_t rows, int tile, const std::string& gpu = kCard) const {
    TuningRecord made;
    made.kernel = "probe";
    made.gpu = gpu;
    made.sm = 90;
    made.statics = {{"N", 128}, {"T", bf16}};
    made.sizes = {{"rows", rows}};
    made.config = {{"TILE", tile}};
    made.microseconds = 12.5;
    made.template_hash = short_hash(*kernel);
    return made;
  }
  Choice choose(std::int64_t rows, const Params& statics = {}, const Params& pins = {}) const {
    const TuningBook book({{"own", [this](const std::string&, int) { return own; }},
                           {"shipped", [this](const std::string&, int) { return shipped; }}});
    return book.choose(ConfigSpace(kernel, statics, {90, kCard}, pins), {&rows, 1});
  }
  std::string outcome(std::int64_t rows, const Params& statics = {}, const Params& pins = {}) const {
    const Choice choice = choose(rows, statics, pins);
    return format_params(choice.config) + " " + std::string(choice.match_name());
  }
};

}  // namespace

TEST_CASE_METHOD(Library, "buckets have inclusive bounds, and every selection has one index") {
  const SizeSpec& rows = kernel->manifest.schema.sizes[0];
  for (const auto& [size, bucket] : {std::pair{0, 0U}, {100, 0U}, {101, 1U}, {10000, 2U}, {10001, 3U}, {INT_MAX, 3U}}) {
    CHECK(rows.bucket_of(size) == bucket);
  }
  const auto scale = std::make_shared<TemplateDefinition>(KernelTemplate::load(source_dir() / "examples/scale"));
  const Problem problem = Problem::make(scale, {});
  const Selector selector(problem);
  REQUIRE(selector.count() == 6);
  for (std::size_t index = 0; index < selector.count(); ++index) {
    const Selection selection = selector.at(index);
    CallSlots slots = scale->typical_slots(problem.statics, selection.sizes);
    slots[scale->kernel().manifest.signature.arguments[0].slot] = selection.variant(0) ? 32 : 36;
    CHECK(selector.index_of(slots.data()) == index);
  }
}

TEST_CASE_METHOD(Library, "a cost chooses among the valid configs, and only an exact record beats it") {
  kernel = KernelTemplate::load(write_template(files, R"json(
    "static": {"N": {"type": "int", "default": 128}, "T": {"type": "dtype", "default": "bf16"}},
    "dynamic": {"rows": {"buckets": [100, 1000, 10000]}},
    "tunables": {"TILE": {"candidates": [1, 2, 4, 8, 16], "default": 1}},
    "constraints": ["TILE <= N / 8"],
    "cost": "rows <= 100 ? 0 : ceil_div(rows, 250 * TILE) * (TILE + 1)",
    "launch": {"grid": 1, "block": 32}, "arguments": [])json"));
  CHECK(outcome(100) == "TILE=1 default");
  CHECK(outcome(1000) == "TILE=4 default");
  CHECK(outcome(1000, {{"N", 16}}) == "TILE=2 default");
  CHECK(outcome(1000, {}, {{"TILE", 8}}).starts_with("TILE=8"));
  shipped.push_back(record(10000, 16));
  CHECK(outcome(100) == "TILE=16 nearest");
  CHECK(outcome(1000) == "TILE=4 default");
  CHECK(outcome(10000) == "TILE=16 exact");
}

TEST_CASE_METHOD(Library, "lookup takes the exact bucket, then the nearest, then another card, then the default") {
  CHECK(outcome(500) == "TILE=1 default");
  shipped.push_back(record(1000, 2, "NVIDIA H200"));
  CHECK(outcome(500) == "TILE=2 other_card");
  shipped.push_back(record(20000, 4));
  CHECK(outcome(500) == "TILE=4 nearest");
  shipped.push_back(record(100, 8));
  CHECK(outcome(500) == "TILE=8 nearest");
  CHECK_FALSE(choose(500).settled());
  shipped.push_back(record(700, 16));
  for (const int rows : {101, 500, 1000}) CHECK(outcome(rows) == "TILE=16 exact");
  CHECK(choose(500).settled());
  CHECK_THAT(choose(500).reason(), has("shipped") && has(kCard) && has("12.5 us"));
}

TEST_CASE_METHOD(Library, "the user's record wins a tie, unless its template has changed") {
  shipped = {record(1000, 2)};
  own = {record(1000, 4)};
  CHECK(outcome(500) == "TILE=4 exact");
  own[0].template_hash = "older";
  CHECK(outcome(500) == "TILE=2 exact");
  shipped.clear();
  CHECK(outcome(500) == "TILE=4 exact");
  CHECK_FALSE(choose(500).settled());
}

TEST_CASE_METHOD(Library, "a record serves similar statics, but never as an invalid config or over a pin") {
  shipped = {record(1000, 16)};
  CHECK(outcome(500, {{"T", f16}}) == "TILE=16 nearest");
  CHECK(outcome(500, {{"N", 192}}) == "TILE=16 nearest");
  CHECK(outcome(500, {{"T", f32}}) == "TILE=1 default");
  CHECK(outcome(500, {{"N", 1024}}) == "TILE=1 default");
  CHECK(outcome(500, {{"N", 96}}) == "TILE=1 default");
  CHECK(outcome(500, {}, {{"TILE", 2}}) == "TILE=2 fixed");
  shipped = {record(1000, 3), record(10000, 4)};
  CHECK(outcome(500) == "TILE=4 nearest");
}

TEST_CASE_METHOD(Library, "a table survives a round trip, sorted") {
  const std::string text = format_table({record(1000, 2), record(200, 4)});
  CHECK(parse_table(text, "t.json") == TuningRecords{record(200, 4), record(1000, 2)});
  CHECK(table_path(record(1, 1)) == "sm90-nvidia-h100-80gb-hbm3/probe.json");

  const auto complaint = [&](const std::string& from, const std::string& to) {
    return error_of([&] { parse_table(std::string(text).replace(text.find(from), from.size(), to), "t.json"); });
  };
  CHECK_THAT(complaint("rows=200", "rows=many"), has("t.json: records[0].sizes"));
  CHECK_THAT(complaint("TILE=2", "TILE"), has("t.json: records[1].config"));
  CHECK_THAT(complaint("sm_90", "hopper"), has("t.json: arch"));
  CHECK_THAT(complaint("\"config\"", "\"confg\""), has("did you mean 'config'"));
}

TEST_CASE_METHOD(Library, "a table's index gives back every field of its records") {
  TuningRecords records{record(200, 4), record(1000, 2)};
  records[0].driver = "580.1";
  records[0].nvrtc = "13.0";
  records[1].statics.clear();
  CHECK(read_builtin_table({"t.json", "", {}, index_of_table(records)}) == records);
}

TEST_CASE_METHOD(Library, "a record's time is read as an instant, so that the later record is known") {
  const auto read_back = [&](const std::string& time) {
    TuningRecord timed = record(200, 4);
    timed.time = time;
    return parse_table(format_table({timed}), "t.json").at(0).time;
  };
  for (const char* time : {"2026-03-01T00:00:00Z", "2026-03-01 00:00:00+00:00", "2026-03-01T05:30:00+05:30",
                           "2026-02-28T19:00:00.250-0500", "2026-03-01 00:00:00", "2026-03-01"}) {
    CHECK(read_back(time) == "2026-03-01T00:00:00Z");
  }
  for (const char* time : {"01/03/2026", "2026-03-01T00:00:00 EST", "9999-12-31T23:00:00-05:00"}) {
    CHECK(read_back(time) == time);
  }
}

TEST_CASE("every shipped record is where lookup seeks it, and is a valid config of its template") {
  if (builtin_tuning_files().empty()) return skip("tuning_db/ has no table");
  for (const BuiltinFile& file : builtin_tuning_files()) {
    const std::string name = fs::path(file.name).stem();
    const Strings templates = KernelTemplate::builtin_names();
    if (std::find(templates.begin(), templates.end(), name) == templates.end()) continue;
    const auto kernel = KernelTemplate::builtin(name);
    const TuningRecords records = parse_table(file.text, std::string(file.name));
    CHECK(read_builtin_table(file) == records);
    for (const TuningRecord& record : records) {
      CAPTURE(record.key());
      CHECK(table_path(record) == file.name);
      CHECK(ConfigSpace(kernel, record.statics, {record.sm}).accept(record.config));
    }
  }
}

}  // namespace warpkiln::test
