#include "support/catch.hpp"
#include "support/kernels.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

/// Each kernel stores ANSWER, so its cubin shows which header NVRTC read.
struct Project : Sandbox {
  Source source{.entry = "answer"};

  void write_main(const std::string& preamble, const fs::path& name = "k.cu") {
    source.file = files.write(name, preamble + "\n__global__ void answer(int* out) { *out = ANSWER; }\n");
  }
  fs::path write_answer(const fs::path& header, int answer) const {
    return files.write(header, "#define ANSWER " + std::to_string(answer) + "\n");
  }
  static bool stores(const Resolved& resolved, int answer) {
    const std::string_view immediate(reinterpret_cast<const char*>(&answer), sizeof(answer));
    return resolved.artifact->cubin.find(immediate) != std::string::npos;
  }

  void check_tracks(const fs::path& header) const {
    constexpr int kFirst = 0x12345678;
    constexpr int kSecond = 0x23456789;
    write_answer(header, kFirst);
    CHECK(stores(resolve_afresh(*this, source), kFirst));
    CHECK(resolve_afresh(*this, source).origin == Origin::cache);
    write_answer(header, kSecond);
    CHECK(stores(resolve_afresh(*this, source), kSecond));
    write_answer(header, kFirst);
    CHECK(resolve_afresh(*this, source).origin == Origin::cache);
    CHECK(log.warnings() == Strings());
  }
};

}  // namespace

TEST_CASE_METHOD(Project, "a header two includes deep is tracked") {
  files.write("include/outer.h", "#pragma once\n#include \"detail/inner.h\"");
  write_main("#include <outer.h>\n#include <outer.h>");
  source.include_dirs = {files / "include"};
  check_tracks("include/detail/inner.h");
}

TEST_CASE_METHOD(Project, "a computed include is tracked") {
  SECTION("from the source") { write_main("#define NAME \"chosen.h\"\n#define ALIAS NAME\n#include ALIAS"); }
  SECTION("from a define") {
    write_main("#include NAME");
    source.defines["NAME"] = "\"chosen.h\"";
  }
  check_tracks("chosen.h");
}

TEST_CASE_METHOD(Project, "an absolute include is tracked") {
  write_main("#include \"" + (files / "elsewhere/far.h").string() + "\"");
  check_tracks("elsewhere/far.h");
}

TEST_CASE_METHOD(Project, "an include of a parent folder is tracked") {
  write_main("#include \"../common/up.h\"", "src/k.cu");
  check_tracks("common/up.h");
}

TEST_CASE_METHOD(Project, "a pre-include is tracked, with what it includes") {
  source.options = {"--pre-include=" + files.write("first/first.h", "#include \"inner.h\"").string()};
  write_main("");
  check_tracks("first/inner.h");
}

TEST_CASE_METHOD(Project, "a header that __has_include finds later makes a miss") {
  write_main("#if __has_include(\"local.h\")\n#include \"local.h\"\n#else\n#define ANSWER 0x3456789A\n#endif");
  CHECK(stores(resolve_afresh(*this, source), 0x3456789A));
  check_tracks("local.h");
}

TEST_CASE_METHOD(Project, "a header that comes to shadow another makes a miss") {
  write_answer("second/a.h", 0x3456789A);
  fs::create_directory(files / "first");
  write_main("#include <a.h>");
  source.include_dirs = {files / "first", files / "second"};
  CHECK(stores(resolve_afresh(*this, source), 0x3456789A));
  check_tracks("first/a.h");
}

TEST_CASE_METHOD(Project, "of two headers with one name, NVRTC reads the one that was keyed") {
  source.include_dirs = {files.path()};
  SECTION("the root's, from a folder that has its own") {
    files.write("sub/util.h", "#define OTHER 1");
    files.write("sub/x.h", GENERATE("#include <util.h>", "#include \"../util.h\""));
    write_main("#include \"sub/x.h\"\n#ifdef OTHER\n#error the wrong util.h\n#endif\n#include \"sub/util.h\"");
    check_tracks("util.h");
  }
  SECTION("the folder's own") {
    files.write("util.h", "#define OTHER 1");
    files.write("sub/x.h", "#include \"util.h\"");
    write_main("#include \"sub/x.h\"\n#ifdef OTHER\n#error the wrong util.h\n#endif\n#include \"util.h\"");
    check_tracks("sub/util.h");
  }
  SECTION("one beside the source and one in an include folder") {
    files.write("src/util.h", "#define OTHER 1");
    write_main("#include \"util.h\"\n#include <util.h>\nstatic_assert(OTHER == 1);", "src/k.cu");
    check_tracks("util.h");
  }
}

TEST_CASE_METHOD(Project, "a user's header does not stand in for the toolkit's of the same name") {
  files.write("cuda_fp16.hpp", "#define MINE 1");
  files.write("cuda_bf16.h", "#include <cuda_bf16.h>\n#include \"cuda_fp16.hpp\"\n#include \"a.h\"");
  write_main("#include \"cuda_bf16.h\"\nstatic_assert(sizeof(__nv_bfloat16) + sizeof(__half) + MINE == 5);");
  check_tracks("a.h");
}

TEST_CASE_METHOD(Project, "an include folder with a cuda_fp16.h of its own is tracked like any other") {
  files.write("include/cuda_fp16.h", "#include <answer.h>");
  write_main("#include <cuda_fp16.h>");
  source.include_dirs = {files / "include"};
  check_tracks("include/answer.h");
}

TEST_CASE_METHOD(Project, "a toolkit's include folder is no part of the id") {
  write_main("#include <cuda_fp16.h>");
  const Digest id = recipe_of(source).id;
  for (const char* header : {"cuda.h", "cuda_fp16.h", "cuda_runtime_api.h"})
    files.write(fs::path("toolkit") / header, "");
  source.include_dirs = {files / "toolkit"};
  CHECK(recipe_of(source).id == id);
}

TEST_CASE_METHOD(Project, "a header that one file cannot see is not lent to it by another") {
  write_answer("private.h", 1);
  files.write("sub/x.h", "#if __has_include(\"private.h\")\n#error seen\n#endif\n#include \"a.h\"");
  write_main("#if 0\n#include \"private.h\"\n#endif\n#include \"sub/x.h\"");
  check_tracks("sub/a.h");
}

TEST_CASE_METHOD(Project, "an include that cannot be tracked is compiled uncached, with a warning") {
  write_main("#define TEXT(x) #x\n#include TEXT(built.h)");
  const auto engine = make_engine(options());
  for (const int answer : {0x12345678, 0x23456789}) {
    write_answer("built.h", answer);
    const Resolved resolved = resolve(*engine, source);
    CHECK(resolved.origin == Origin::compiled);
    CHECK(stores(resolved, answer));
  }
  CHECK(engine->cache()->totals().entries == 0);
  REQUIRE(log.warnings().size() == 1);
  CHECK_THAT(log.warnings()[0], has("without caching") && has("TEXT(built.h)") && has("k.cu"));
}

TEST_CASE_METHOD(Project, "a macro with two meanings reads the right header") {
  write_answer("a.h", 0x12345678);
  write_answer("b.h", 0x23456789);
  write_main("#if 0\n#define NAME \"a.h\"\n#else\n#define NAME \"b.h\"\n#endif\n#include NAME");
  CHECK(stores(resolve_afresh(*this, source), 0x23456789));
  write_answer("b.h", 0x3456789A);
  CHECK(stores(resolve_afresh(*this, source), 0x3456789A));
}

TEST_CASE_METHOD(Project, "the working directory is not searched") {
  write_answer("here.h", 1);
  const fs::path before = fs::current_path();
  fs::current_path(files.path());
  source.text = "#include \"here.h\"\n#include <cuda_fp16.h>\n__global__ void answer() {}";
  const std::string error = error_of([&] { resolve_afresh(*this, source); }, ErrorCode::compile_failed);
  fs::current_path(before);
  CHECK_THAT(error, has("here.h"));
}

}  // namespace warpkiln::test
