// Users' templates on the GEMM core, as far as a machine with no GPU can follow them.
#include <set>

#include "base/json.hpp"
#include "launch/fake_gpu.hpp"
#include "support/shipping.hpp"

namespace warpkiln::test::gemm_epilogue {
namespace {

using fake_driver::Extent;

constexpr const char* kSmallGemm = R"("gemm": {"T": "bf16", "N": 64, "K": 64})";

struct UsersGemm : FakeGpu {
  const fs::path example = source_dir() / "examples/gemm_epilogue";

  static fake_driver::Launch launch_example(const Template& from, const Params& params, std::int64_t rows = 4096) {
    from.specialise(params).launch(nullptr, {{"rows", rows}}, device_pointer(0), device_pointer(1), device_pointer(2),
                                   device_pointer(3), device_pointer(4));
    return only_launch();
  }

  void compile(const std::string& fields, const std::string& source) const {
    runtime.load_template(write_template(files, fields, source)).specialise().kernel({{"rows", 1}});
  }

  /// `rest` is what warpkiln::gemm takes after the rows.
  void compile_call(const std::string& rest) const {
    compile(kSmallGemm,
            "#include <warpkiln/gemm.cuh>\nconstexpr const float* kNone = nullptr;\n"
            "WARPKILN_GEMM_KERNEL(probe) { warpkiln::gemm(y, x, w, rows, " +
                rest + "); }");
  }
};

}  // namespace

TEST_CASE_METHOD(UsersGemm, "users' epilogues compile for both back ends without spills", "[ops]") {
  for (const fs::path& folder : {example, source_dir() / "tests/gpu/templates/every_input"}) {
    const Outcome outcome = run_cli({"compile", folder, "--arch", "80,90", "--json"}, environment());
    INFO(outcome.out << outcome.err);
    REQUIRE(outcome.status == 0);
    CHECK(outcome.err == "");
    std::set<std::string> archs;
    for (const detail::JsonField& kernel : detail::JsonField::parse(outcome.out, "compile").items_of("kernels")) {
      archs.insert(kernel.at("arch").text());
      CHECK(kernel.at("spill_bytes").integer() == 0);
    }
    CHECK(archs == std::set<std::string>{"sm_80", "sm_90a"});
  }
}

TEST_CASE_METHOD(UsersGemm, "on sm_90 a user's GEMM gets tensor maps for the pointers that the host passes", "[ops]") {
  const auto launch = launch_example(runtime.load_template(example), {{"K", 4104}}, 4000);
  CHECK(launch.block == Extent{384, 1, 1});
  CHECK(launch.cluster == Extent{2, 1, 1});
  for (std::size_t index = 0; index < 3; ++index) CHECK(launch.tensor_map(index).address == device_pointer(index));
  CHECK(launch.tensor_map(0).sizes == std::vector<std::uint64_t>{4096, 4000, 1});
  CHECK(launch.tensor_map(1).sizes == std::vector<std::uint64_t>{4104, 4000, 1});
  CHECK(launch.tensor_map(2).sizes == std::vector<std::uint64_t>{4104, 4096, 1});
  CHECK(launch.tensor_map(2).box == std::vector<std::uint32_t>{64, 128, 1});
  CHECK(launch.parameter<int>(3) == 4000);
  CHECK(launch.parameter<void*>(4) == device_pointer(3));
  CHECK(launch.parameter<void*>(5) == device_pointer(4));
}

TEST_CASE_METHOD(UsersGemm, "the portable back end of a user's GEMM gets the pointers themselves", "[ops]") {
  const auto launch = launch_example(runtime.load_template(example), {{"WGMMA", false}}, 4000);
  CHECK(launch.grid == Extent{32 * 32, 1, 1});
  CHECK(launch.block == Extent{256, 1, 1});
  CHECK(launch.shared_memory == 3 * 128 * (128 + 128));
  for (std::size_t index = 0; index < 3; ++index) CHECK(launch.parameter<void*>(index) == device_pointer(index));
}

TEST_CASE_METHOD(UsersGemm, "a user's GEMM goes from a record to a signed bundle that needs no sources", "[ops]") {
  const fs::path copy = files / "gemm_epilogue";
  fs::copy(example, copy);
  const Params narrow{{"N", 64}, {"K", 64}};
  Options recording = options();
  recording.record = files / "record.jsonl";
  const auto recorded = launch_example(Runtime(recording).load_template(copy), narrow);
  fs::remove_all(copy);
  fs::remove_all(cache_dir());

  const Runtime host(ship_signed(*this, {*recording.record, "--arch", "80,90"}));
  CHECK(launch_example(host.bundled_template("gemm_epilogue"), narrow).parameters == recorded.parameters);
  CHECK(launch_example(host.load_template(example), narrow).kernel == recorded.kernel);
}

TEST_CASE_METHOD(UsersGemm, "the key of a user's GEMM covers the core's headers, which it cannot include", "[ops]") {
  const auto kernel = detail::KernelTemplate::load(example);
  const detail::SourceFile* header = kernel->program.sources->find("warpkiln/gemm.cuh");
  REQUIRE(header != nullptr);
  CHECK_THAT(std::string(header->text()), has("class StreamedGemm") && has("class PortableGemm"));
  CHECK(kernel->program.sources->toolkit_includes.empty());
  for (const std::string name : {"device/numeric.cuh", "warpkiln/gemm_loop.cuh"}) {
    CHECK_THAT(error_of([&] { compile(kSmallGemm, "#include <" + name + ">"); }, ErrorCode::compile_failed),
               has("open source file \"" + name));
  }
}

TEST_CASE_METHOD(UsersGemm, "an epilogue of the wrong type gives one error that says what is needed", "[ops]") {
  CHECK_NOTHROW(compile_call("[](float sum) { return 2 * sum; }"));
  const auto [call, advice] = GENERATE(table<std::string, std::string>({
      {"[](float sum) { return sum; }, warpkiln::per_row(kNone)", "one value for each input"},
      {"[](float) {}", "must return a float"},
      {"[rows](float sum) mutable { return sum + ++rows; }", "callable as const"},
      {"[](float sum, float) { return sum; }, kNone", "must come from per_row"},
      {"[](float sum, float) { return sum; }, warpkiln::per_element(kNone)", "takes a matrix of T"},
  }));
  const std::string message = error_of([this, rest = call] { compile_call(rest); }, ErrorCode::compile_failed);
  CHECK_THAT(message, has(advice) && has("probe.cu"));
  CHECK(message.find(": error") == message.rfind(": error"));
}

TEST_CASE_METHOD(UsersGemm, "a manifest that does not fit the GEMM core is told why", "[ops]") {
  const auto complaint = [&](const std::string& fields) { return error_of([&] { compile(fields, "\n"); }); };
  CHECK_THAT(complaint(R"("gemm": {"WGMA": false})"), has("did you mean 'WGMMA'"));
  CHECK_THAT(complaint(R"("gemm": {"N": 100})"), has("static.N") && has("multiple of 8"));
  CHECK_THAT(complaint(R"("gemm": {"T": "f32"})"), has("static.T") && has("bf16"));
  CHECK_THAT(complaint(R"("gemm": {}, "launch": {"grid": 1})"), has("launch: the field gemm already decides"));
  CHECK_THAT(complaint(R"("gemm": {}, "derived": {"STAGES": 2})"), has("already declares STAGES"));
  CHECK_THAT(complaint(R"("gemm": {}, "arguments": [{"name": "x", "type": "f32"}])"), has("already declares x"));
}

TEST_CASE_METHOD(UsersGemm, "a source that includes the GEMM header is told which field serves it") {
  const Source source{.text = "#include <warpkiln/gemm.cuh>\n__global__ void k() {}", .entry = "k"};
  CHECK_THAT(error_of([&] { runtime.compile(source); }, ErrorCode::compile_failed), has("the field gemm"));
}

TEST_CASE_METHOD(UsersGemm, "whether an argument is a tensor map cannot change from launch to launch") {
  const std::string fields = R"("dynamic": {"rows": {}}, "launch": {"grid": 1, "block": 1}, "arguments": [
    {"name": "x", "type": "f32*", "role": "in", "tensor_map": {"when": "rows > 1", "shape": [4], "box": [4]}}])";
  CHECK_THAT(error_of([&] { compile(fields, "\n"); }), has("tensor_map.when") && has("use a variant"));
}

}  // namespace warpkiln::test::gemm_epilogue
