#include <fstream>
#include <thread>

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

TEST_CASE_METHOD(Project, "guarded headers of one name above two folders are both read") {
  const bool has_pragma = GENERATE(true, false);
  const auto guarded = [&](const std::string& macro, const std::string& text) {
    return has_pragma ? "#pragma once\n" + text : fmt::format("#ifndef {0}\n#define {0}\n{1}#endif\n", macro, text);
  };
  const std::string up = GENERATE("../", "../../");
  const fs::path down = up == "../" ? "inner" : "inner/most";
  files.write("app/config.h", guarded("APP", "#define ANSWER 0x12345678\n"));
  files.write("lib/config.h", guarded("LIB", "#undef ANSWER\n#define ANSWER 0x23456789\n"));
  files.write("lib" / down / "lib.h", "#include \"" + up + "config.h\"");
  write_main("#include \"" + up + "config.h\"\n#include <lib.h>", "app" / down / "k.cu");
  source.include_dirs = {files / "lib" / down};
  CHECK(stores(resolve_afresh(*this, source), 0x23456789));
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

TEST_CASE_METHOD(Project, "an include through a function-like macro is tracked") {
  write_main("#define TEXT(x) #x\n#include TEXT(built.h)");
  check_tracks("built.h");
}

TEST_CASE_METHOD(Project, "a header that no scan could find is tracked, recorded and bundled") {
  write_main(
      "#define TEXT(x) #x\n#define NAMED(n) TEXT(line_##n.h)\n#define WITH(n) NAMED(n)\n#include WITH(__LINE__)");
  check_tracks("line_4.h");

  const Environment recording{{"WARPKILN_CACHE_DIR", cache_dir()}, {"WARPKILN_RECORD", files / "record.jsonl"}};
  const Strings compile{"compile", source.file, "--entry", "answer", "--arch", "90"};
  REQUIRE(run_cli(compile, recording).status == 0);
  REQUIRE(run_cli({"bundle", "create", files / "record.jsonl", "--arch", "90", "-o", files / "k.wkb"},
                  {{"WARPKILN_CACHE_DIR", files / "other"}})
              .status == 0);
  const Environment bundled{
      {"WARPKILN_CACHE_DIR", files / "empty"}, {"WARPKILN_BUNDLES", files / "k.wkb"}, {"WARPKILN_NVRTC", "none"}};
  CHECK_THAT(run_cli(compile, bundled).out, has("bundle"));
  write_answer("line_4.h", 5);
  CHECK_THAT(run_cli(compile, bundled).err, has("a file that the compiler read or looked for differs"));
}

TEST_CASE_METHOD(Project, "a replay that lacks a file says so") {
  write_answer("line_4.h", 1);
  write_main(
      "#define TEXT(x) #x\n#define NAMED(n) TEXT(line_##n.h)\n#define WITH(n) NAMED(n)\n#include WITH(__LINE__)");
  make_engine({.cache_dir = "", .record = files / "record.jsonl"})
      ->recorder()
      ->add({.program = recipe_of(source).program});
  CHECK_THAT(run_cli({"prewarm", files / "record.jsonl", "--arch", "90"}, environment()).out,
             has("line_4.h") && has("the record lacks it"));
}

TEST_CASE_METHOD(Project, "a probe that is spelt by pasting is tracked") {
  write_main(
      "#define JOIN(a, b) a##b\n#if JOIN(__has_, include)(\"local.h\")\n#define ANSWER 0x12345678\n#else\n#define "
      "ANSWER 0x23456789\n#endif");
  CHECK(stores(resolve_afresh(*this, source), 0x23456789));
  files.write("local.h", "");
  CHECK(stores(resolve_afresh(*this, source), 0x12345678));
}

TEST_CASE_METHOD(Project, "a record leaves out the text of a file that is only probed") {
  files.write("secret.h", "#ifndef SECRET\n#include \"deeper.h\"\n#endif // confidential");
  files.write("deeper.h", "// confidential");
  const std::string probe =
      GENERATE("#if __has_include(\"secret.h\")", "#define HAS(x) __has_include(x)\n#if HAS(\"secret.h\")");
  write_main(probe + "\n#define ANSWER 0x12345678\n#endif");
  make_engine({.cache_dir = "", .record = files / "record.jsonl"})
      ->recorder()
      ->add({.program = recipe_of(source).program});
  CHECK_THAT(read_file(files / "record.jsonl"), !has("confidential"));
  CHECK(run_cli({"prewarm", files / "record.jsonl", "--arch", "90"}, environment()).status == 0);
  const Resolved resolved = resolve_afresh(*this, source);
  CHECK(resolved.origin == Origin::cache);
  CHECK(stores(resolved, 0x12345678));
}

TEST_CASE_METHOD(Project, "an edit of a header that the compiler never read needs no compile") {
  write_answer("live.h", 0x12345678);
  write_answer("dead.h", 1);
  write_main("#if __CUDA_ARCH__ >= 900\n#include \"live.h\"\n#else\n#include \"dead.h\"\n#endif");
  resolve_afresh(*this, source);
  resolve_afresh(*this, source, 80);
  write_answer("dead.h", 0x23456789);
  CHECK(resolve_afresh(*this, source).origin == Origin::cache);
  CHECK(stores(resolve_afresh(*this, source, 80), 0x23456789));
}

TEST_CASE_METHOD(Project, "a header of the user's that a toolkit header comes to include makes a miss") {
  fs::create_directory(files / "include");
  for (const char* header : {"cuda.h", "cuda_fp16.h", "cuda_runtime_api.h", "inner.h"})
    files.write(fs::path("toolkit") / header, "");
  files.write("toolkit/outer.h", "#include <inner.h>");
  source.include_dirs = {files / "include", files / "toolkit"};
  write_main("#include <outer.h>\n#ifndef ANSWER\n#define ANSWER 0x3456789A\n#endif");
  const auto engine = make_engine(options());
  CHECK(stores(resolve(*engine, source), 0x3456789A));
  files.write("include/inner.h", "#include_next <inner.h>\n#include <answer.h>");
  check_tracks("include/answer.h");
  CHECK(stores(resolve(*engine, source), 0x12345678));
}

TEST_CASE_METHOD(Project, "a toolkit header that changes under a running process makes a miss") {
  for (const char* header : {"cuda.h", "cuda_fp16.h", "cuda_runtime_api.h"})
    files.write(fs::path("toolkit") / header, "");
  source.include_dirs = {files / "toolkit"};
  write_main("#include <extra.h>");
  const auto engine = make_engine(options());
  for (const int answer : {0x12345678, 0x23456789}) {
    write_answer("toolkit/extra.h", answer);
    CHECK(stores(resolve(*engine, source), answer));
    CHECK(resolve(*engine, source).origin == Origin::memory);
  }
}

TEST_CASE_METHOD(Project, "a large tree is read from its note only while every file is as it was") {
  files.write("include/large.h", std::string(200'000, '\n') + "#include \"answer.h\"\n");
  write_main("#include <large.h>");
  source.include_dirs = {files / "first", files / "include"};
  fs::create_directory(files / "first");
  const auto resolve_with_notes = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(120));  // Files that are newer are always hashed.
    const auto engine = make_engine(options());
    const Recipe recipe(Program::read(source, engine->registry().files()), 90);
    CHECK(recipe.id == recipe_of(source).id);
    return engine->resolver().resolve(recipe);
  };
  const fs::path header = write_answer("include/answer.h", 0x12345678);
  CHECK(stores(resolve_with_notes(), 0x12345678));
  CHECK(resolve_with_notes().origin == Origin::cache);

  // A hit reads none of its text. A compile never takes other text for it.
  const auto engine = make_engine(options());
  const Recipe unread(Program::read(source, engine->registry().files()), 80);
  CHECK_FALSE(unread.program.sources->find("answer.h")->owner->is_read());

  const auto time = fs::last_write_time(header);
  std::fstream(header, std::ios::in | std::ios::out) << "#define ANSWER " << 0x23456789;  // The same size and inode.
  fs::last_write_time(header, time);
  CHECK_THAT(error_of([&] { engine->resolver().resolve(unread); }, ErrorCode::io), has("answer.h' changed"));
  CHECK(stores(resolve_with_notes(), 0x23456789));
  write_answer("first/large.h", 0x3456789A);
  CHECK(stores(resolve_with_notes(), 0x3456789A));
}

TEST_CASE_METHOD(Project, "what was read with the source is what is compiled, though the files go") {
  write_answer("sub/a.h", 0x12345678);
  write_main("#define TEXT(x) #x\n#include TEXT(sub/a.h)");
  const Recipe recipe = recipe_of(source);
  fs::remove_all(files / "sub");
  fs::remove(source.file);
  CHECK(stores(make_engine(options())->resolver().resolve(recipe), 0x12345678));
}

TEST_CASE_METHOD(Project, "headers from memory come first, include each other, and are in the key") {
  write_answer("lib/answer.h", 1);
  write_main(GENERATE("#include \"lib/outer.h\"", "#include <lib/outer.h>"));
  source.headers["lib/outer.h"] = "#pragma once\n#include \"answer.h\"\n#include <lib/outer.h>";
  for (const int answer : {0x12345678, 0x23456789}) {
    source.headers["lib/answer.h"] = "#define ANSWER " + std::to_string(answer);
    CHECK(stores(resolve_afresh(*this, source), answer));
    CHECK(resolve_afresh(*this, source).origin == Origin::cache);
  }
  source.headers["lib/"] = "";
  CHECK_THAT(error_of([&] { recipe_of(source); }), has("'lib/' cannot name a header"));
}

TEST_CASE_METHOD(Project, "a file of the assembler's options is in the key") {
  write_main("#define ANSWER (*out * 3 + 1)");
  const auto cubin_with = [&](const Strings& words) {
    source.options = words;
    return resolve_afresh(*this, source).artifact->cubin;
  };
  const std::string flags = files / "flags";
  for (const char* level : {"-O0", "-O3"}) {
    files.write("flags", std::string(level) + "\n");
    const std::string direct = cubin_with({"-Xptxas", level});
    CHECK(bool(cubin_with({"-Xptxas=--options-file=" + flags}) == direct));
    CHECK(bool(cubin_with({"-Xptxas", "-optf", "-Xptxas", flags}) == direct));
  }
}

TEST_CASE_METHOD(Project, "what bare NVRTC takes is not refused") {
  source = {
      .text =
          "#if 0\n#include <binary.h>\n#endif\ntemplate <char C> __global__ void k(const char** x) { *x = PATTERN; }",
      .entry = "k<'a'>",
      .defines = {{"PATTERN", "\"/*\" /* a comment */"}},
      .include_dirs = {files / "absent", files.path()}};
  files.write("binary.h", std::string(10, '\0'));
  CHECK(resolve_afresh(*this, source).origin == Origin::compiled);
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
