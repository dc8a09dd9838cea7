#include <cmath>

#include "plan/op_definition.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/kernels.hpp"
#include "tuner/stale_kernels.hpp"

namespace warpkiln::test {
namespace {

using namespace detail;

std::string fault_of(const std::vector<double>& result, const std::vector<double>& reference) {
  return compare_rows(result, reference, sample_rows(std::ssize(reference), 1'000'000), 1e-2).fault;
}

TEST_CASE("one norm hides neither a dead row, nor a leak through a mask, nor a NaN") {
  std::vector<double> reference(100'000, 1);
  reference[7] = 0;
  std::vector<double> result = reference;
  result[5] = 1.03;
  CHECK(fault_of(result, reference).empty());
  result[5] = 0;
  CHECK_THAT(fault_of(result, reference), has("row 5 is off"));
  result[5] = NAN;
  CHECK_THAT(fault_of(result, reference), has("row 5 is off"));
  result[5] = 1;
  result[7] = 1e-4;
  CHECK_THAT(fault_of(result, reference), has("row 7 should be zero"));
  CHECK_THAT(fault_of({1.02, 1.02}, {1, 1}), has("the band"));
}

TEST_CASE("masked entries are judged apart, so they drown no error") {
  const auto masked_fault = [](std::vector<double> result, std::vector<double> reference) {
    const std::string fault = set_masked_aside(result, reference, 1e-2);
    return fault.empty() ? compare_rows(result, reference, std::array<std::int64_t, 1>{}, 1e-2).fault : fault;
  };
  CHECK(masked_fault({1, -999424, -INFINITY}, {1, -1e6, -INFINITY}).empty());
  CHECK_THAT(masked_fault({2, -1e6}, {1, -1e6}), has("row 0 is off"));
  for (const double wrong : {0.0, -double{INFINITY}, double{NAN}}) {
    CHECK_THAT(masked_fault({1, wrong}, {1, -1e6}), has("a masked entry"));
  }
  CHECK_THAT(masked_fault({1, -1e9}, {1, -INFINITY}), has("should be -inf"));
}

TEST_CASE("a gradient that cancels is bounded by the size of its terms") {
  const auto cancelled_fault = [](std::vector<double> result, std::vector<double> reference) {
    restore_cancelled(result, reference);
    return fault_of(result, reference);
  };
  const std::vector<double> traces{30 * kCancellationTrace, -40 * kCancellationTrace};
  CHECK(cancelled_fault({0.1, 0.2}, traces).empty());
  CHECK_FALSE(cancelled_fault({1, 2}, traces).empty());
  CHECK_THAT(cancelled_fault({0, 1e-4}, {0, 0}), has("should be zero"));
}

TEST_CASE("a sample of rows has both ends") {
  const std::vector<std::int64_t> rows = sample_rows(1'000'000, 128);
  CHECK(rows.size() == 128);
  CHECK(rows.front() == 0);
  CHECK(rows.back() == 999'999);
}

TEST_CASE("verify --stale names what changed, failed or never ran, with no GPU", "[ops]") {
  VerificationManifest manifest{{90, "Card"}, "1", "2", "3", {}};
  for (const std::string& name : KernelTemplate::builtin_names()) {
    manifest.entries.push_back(
        {"op", name, "portable", "bf16", "default", true, 1, 0.001, 0.01, short_hash(*KernelTemplate::builtin(name))});
  }
  const Scratch folder;
  const auto stale = [&] {
    folder.write(fs::path("sm90-card") / VerificationManifest::kFileName, manifest.format());
    return run_cli({"verify", "--stale", "--db", folder.path()});
  };
  CHECK(stale().status == 0);

  manifest.entries[0].source_hash = "older";
  manifest.entries[1].passed = false;
  const std::string missing = manifest.entries.back().kernel;
  manifest.entries.pop_back();
  const Outcome outcome = stale();
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.out, has(manifest.entries[0].kernel + ": its source has changed") &&
                              has(manifest.entries[1].kernel + ": it failed") &&
                              has(missing + ": it has not been verified"));
}

TEST_CASE_METHOD(Sandbox, "a verified kernel goes stale with its machine code, not with its source", "[ops]") {
  const auto engine = make_engine(options());
  VerificationManifest manifest{{90, "Card"}, "1", "2", "3", {}};
  std::vector<CaseResult> cases = list_cases(*engine, "mpnn_message", manifest.card);
  for (CaseResult& each : cases) {
    std::erase_if(each.launches, [](const auto& launch) { return launch.kernel->name() != "watch_indices"; });
  }
  manifest.update(*engine, cases);
  const auto reason = [&] {
    const auto stale = find_stale_kernels(*engine, {VerificationManifest::parse(manifest.format(), "manifest")});
    const auto found = std::ranges::find(stale, "watch_indices", &StaleKernel::kernel);
    return found == stale.end() ? "" : found->reason;
  };
  for (auto& entry : manifest.entries) entry.source_hash = "older";
  CHECK(reason().empty());
  manifest.entries.back().code_hash = "older";
  CHECK_THAT(reason(), has("its machine code is not what was verified"));
}

TEST_CASE_METHOD(Sandbox, "another card's plans are its own, compiled for the card at hand", "[ops]") {
  const auto engine = make_engine(options());
  const int sm = GENERATE(86, 100);
  const auto theirs = list_cases(*engine, "transition", {sm});
  const auto tried = list_cases(*engine, "transition", {sm, "", 90});
  REQUIRE(tried.size() == theirs.size());
  for (std::size_t index = 0; index < tried.size(); ++index) {
    REQUIRE(tried[index].launches.size() == theirs[index].launches.size());
    const Recipe& recipe = tried[index].launches.back().recipe;
    Program program = theirs[index].launches.back().recipe.program;
    if (sm < 90) program.defines["WARPKILN_SM80_INSTRUCTIONS"] = "";
    CHECK(recipe.id == Recipe(program, 90, theirs[index].launches.back().recipe.constants).id);
  }
}

TEST_CASE_METHOD(Sandbox, "a manifest keeps the last run of each op with each card's plans") {
  const auto engine = make_engine(options());
  const Provenance provenance(*engine);
  const CaseResult passed{"", {}, "op", {}, {}};
  const CaseResult failed{"", {}, "op", {}, {.fault = "wrong"}};
  VerificationManifest manifest{{90, "Card"}, "1", "2", "3", {}};
  manifest.add_runs({passed, failed}, "sm_80", provenance);
  manifest.add_runs({failed}, "sm_86", provenance);
  manifest.add_runs({passed, passed, passed}, "sm_86", provenance);
  const auto runs = VerificationManifest::parse(manifest.format(), "manifest").runs;
  REQUIRE(runs.size() == 2);
  CHECK((runs[0].plans == "sm_80" && !runs[0].passed && runs[0].cases == 2));
  CHECK((runs[1].plans == "sm_86" && runs[1].passed && runs[1].cases == 3));
  CHECK(runs[1].nvrtc == provenance.nvrtc);
}

}  // namespace
}  // namespace warpkiln::test
