// What scripts rely on: output, exit statuses and variables.
#include "base/json.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

struct Shell : Sandbox {
  std::string scale = source_dir() / "examples/scale";
  Environment variables = with_fake_gpus("none", environment());

  Outcome run(const Strings& arguments) const { return run_cli(arguments, variables); }
  /// Standard output must be one JSON document, whatever the status.
  JsonField json(Strings arguments, int status = 0) const {
    arguments.emplace_back("--json");
    const Outcome outcome = run(arguments);
    CAPTURE(arguments, outcome.out, outcome.err);
    REQUIRE(outcome.status == status);
    return JsonField::parse(outcome.out, "stdout");
  }
  JsonField only_kernel(const Strings& arguments) const {
    const auto kernels = json(arguments).at("kernels").items();
    REQUIRE(kernels.size() == 1);
    return kernels[0];
  }
  std::string complaint(const Strings& arguments, int status) const {
    const Outcome outcome = run(arguments);
    CAPTURE(arguments, outcome.err);
    CHECK(outcome.status == status);
    CHECK(outcome.out.empty());
    CHECK_FALSE(json(arguments, status).at("error").at("message").text().empty());
    return outcome.err;
  }
};

Strings each(const JsonField& list, const char* key) {
  Strings values;
  for (const JsonField& item : list.items()) values.push_back(item.at(key).text());
  return values;
}

}  // namespace

TEST_CASE_METHOD(Shell, "every command has help") {
  const Outcome overview = run({"--help"});
  CHECK(overview.status == 0);
  for (const std::string command : {"doctor", "list", "compile", "explain", "run", "verify", "bench", "cache"}) {
    CHECK_THAT(overview.out, has("  " + command + " "));
    const Outcome help = run({command, "--help"});
    CHECK(help.status == 0);
    CHECK_THAT(help.out, has("warpkiln " + command) && has("--json"));
  }
  CHECK(run({"help"}).out == overview.out);
  CHECK(run({"help", "bundle", "create"}).out == run({"bundle", "create", "--help"}).out);
  CHECK_THAT(complaint({"help", "compiel"}, 2), has("did you mean 'compile'"));
}

TEST_CASE_METHOD(Shell, "the version names the commit of a checkout") {
  const std::string commit = fs::exists(source_dir() / ".git") ? R"( \([0-9a-f]{12,}(-modified)?\))" : "";
  CHECK_THAT(run({"--version"}).out, Catch::Matches(fmt::format("warpkiln {}{}\n", version(), commit)));
}

TEST_CASE_METHOD(Shell, "bash completes commands, options and ops", "[ops]") {
  const fs::path script = files.write("completion", run({"completion", "bash"}).out);
  const auto completed = [&](const Strings& words) {
    Strings command{"/bin/bash", "-c",
                    R"(source "$0"; COMP_WORDS=(warpkiln "$@"); COMP_CWORD=$#; _warpkiln; printf %s "${COMPREPLY[*]}")",
                    script};
    command.insert(command.end(), words.begin(), words.end());
    return run_program(command).out;
  };
  CHECK(completed({"tun"}) == "tune tuning");
  CHECK(completed({"--json", "bundle", "cr"}) == "create");
  CHECK(completed({"bundle", "create", "model.json", "--ar"}) == "--arch");
  CHECK(completed({"verify", "triangle_mul"}) == "triangle_multiply triangle_multiply_backward");
  CHECK(completed({"prewarm", ""}).empty());  // Which leaves it to the files.
  CHECK_THAT(complaint({"completion", "fish"}, 2), has("zsh"));
}

TEST_CASE_METHOD(Shell, "list names the ops and templates, and describes one", "[ops]") {
  const JsonField all = json({"list"});
  CHECK_THAT(join(each(all.at("ops"), "name"), " "), has("gated_gemm"));
  CHECK(each(all.at("templates"), "name") == KernelTemplate::builtin_names());
  CHECK_THAT(run({"list", "gated_gemm"}).out, has("has_mask") && has("warpkiln compile gated_gemm"));
  CHECK(each(json({"list", scale}).at("parameters"), "name") == Strings{"T", "WIDTH"});
}

TEST_CASE_METHOD(Shell, "an op is compiled once with no GPU, and then comes from the cache", "[ops]") {
  const JsonField first = only_kernel({"compile", "gated_gemm", "has_mask=true", "--arch", "sm_90"});
  CHECK(first.at("name").text() == "gated_gemm_hopper");
  CHECK(first.at("arch").text() == "sm_90a");
  CHECK(first.at("origin").text() == "compiled");

  const JsonField second =
      only_kernel({"compile", "gated_gemm", "--arch", "9.0", "has_mask=1", "-o", files / "k.cubin"});
  CHECK(second.at("origin").text() == "cache");
  CHECK(second.at("key").text() == first.at("key").text());
  CHECK(std::ssize(read_file(files / "k.cubin")) == first.at("bytes").integer());
}

TEST_CASE_METHOD(Shell, "a .cu file takes an entry, defines and include folders") {
  files.write("include dir/n.h", "constexpr int kN = BASE + 1;");
  const std::string file = files.write(
      "k.cu", "#include <n.h>\nstatic_assert(kN == 3);\ntemplate <class T, int N> __global__ void reduce(T*) {}");
  const JsonField report = json(
      {"compile", file, "--entry", "reduce<float, 4>", "-DBASE=2", "-I", files / "include dir", "--arch", "80,90"});
  CHECK(each(report.at("kernels"), "arch") == Strings{"sm_80", "sm_90"});
}

TEST_CASE_METHOD(Shell, "compile takes the GPU's architecture when none is named") {
  CHECK_THAT(complaint({"compile", scale}, 2), has("--arch"));
  variables["FAKE_CUDA_GPUS"] = "89";
  CHECK(only_kernel({"compile", scale}).at("arch").text() == "sm_89");
}

TEST_CASE_METHOD(Shell, "explain compiles nothing, and names the tier or the field that differs") {
  const Strings explain{"explain", scale, "T=f16", "--arch", "90"};
  CHECK_THAT(run(explain).out, has("THREADS=256") && has("default") && has("miss"));
  CHECK(json({"cache", "stats"}).at("entries").integer() == 0);

  only_kernel({"compile", scale, "T=bf16", "--arch", "90"});
  CHECK_THAT(join(only_kernel(explain).at("misses").texts(), "\n"), has("T is 'f16' here and 'bf16'"));
  const std::string key = only_kernel({"compile", scale, "T=f16", "--arch", "90"}).at("key").text();
  CHECK(only_kernel(explain).at("origin").text() == "cache");
  CHECK(only_kernel(explain).at("key").text() == key);
}

TEST_CASE_METHOD(Shell, "bad usage or input exits 2 and names the cause", "[ops]") {
  CHECK_THAT(complaint({"compiel"}, 2), has("did you mean 'compile'"));
  CHECK_THAT(complaint({"cache"}, 2), has("--help"));
  CHECK_THAT(complaint({"compile"}, 2), has("WHAT"));
  CHECK_THAT(complaint({"compile", scale, "--arhc", "90"}, 2), has("--arhc"));
  CHECK_THAT(complaint({"compile", "gated_gem", "--arch", "90"}, 2), has("did you mean 'gated_gemm'"));
  CHECK_THAT(complaint({"compile", "gated_gemm", "K=12", "--arch", "90"}, 2), has("K is '12'"));
  CHECK_THAT(complaint({"compile", "gated_gemm", "--arch", "hopper"}, 2), has("--arch") && has("hopper"));
  CHECK_THAT(complaint({"compile", "absent.cu", "--entry", "k", "--arch", "90"}, 2), has("absent.cu"));
  CHECK_THAT(complaint({"compile", write_template(files, R"("launch": {})"), "--arch", "90"}, 2), has("kernel.json"));
  CHECK_THAT(complaint({"cache", "prune", "--max-size", "lots"}, 2), has("--max-size"));
  variables["WARPKILN_COMPILE"] = "sometimes";
  CHECK_THAT(complaint({"compile", scale, "--arch", "90"}, 2), has("WARPKILN_COMPILE"));
}

TEST_CASE_METHOD(Shell, "work that fails exits 1 and names the cause", "[ops]") {
  CHECK_THAT(complaint({"compile", files.write("k.cu", "\n\noops"), "--entry", "k", "--arch", "90"}, 1),
             has("k.cu(3)"));
  CHECK_THAT(complaint({"compile", scale, "--arch", "90", "-o", files / "absent/k.cubin"}, 1), has("absent/k.cubin"));
  for (const char* command : {"run", "verify", "bench"})
    CHECK_THAT(complaint({command, "gated_gemm"}, 1), has("no GPU"));
  variables["WARPKILN_COMPILE"] = "off";
  CHECK_THAT(complaint({"compile", scale, "--arch", "80"}, 1), has("scale") && has("sm_80"));
}

TEST_CASE_METHOD(Shell, "no command replaces a file that it reads") {
  const std::string header = files.write("n.h", "constexpr int kN = 1;");
  const std::string source = files.write("k.cu", "#include \"n.h\"\n__global__ void k(int* x) { *x = kN; }");
  const std::string workload =
      files.write("w.json", R"({"format": 1, "problems": [{"source": "k.cu", "entry": "k"}]})");
  const std::string folder = files / "scale";
  const std::string bundle = files / "index.json";
  const std::string key = files / "key";
  fs::copy(scale, folder);
  fs::create_symlink(source, files / "link");
  json({"bundle", "create", workload, "--arch", "90", "-o", bundle});
  json({"bundle", "keygen", key});
  const auto check_kept = [&](const std::string& input, Strings words, const std::string& output = "") {
    const std::string before = read_file(input);
    words.push_back(output.empty() ? input : output);
    const Outcome outcome = run(words);
    CAPTURE(words, outcome.err);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, has("would replace"));
    CHECK(bool(read_file(input) == before));
  };
  const Strings compile{"compile", source, "--entry", "k", "--arch", "90", "-o"};
  for (const std::string& input : {source, header, (files / "link").string()}) check_kept(input, compile);
  for (const char* name : {"/kernel.json", "/scale.cu"}) {
    check_kept(folder + name, {"compile", folder, "--arch", "90", "-o"});
  }
  for (const std::string& input : {workload, source, header, key}) {
    check_kept(input, {"bundle", "create", workload, "--arch", "90", "--sign", key, "-o"});
  }
  check_kept(bundle, {"bundle", "extract", bundle, "-o"}, files.path());
  variables["WARPKILN_BUNDLES"] = bundle;
  check_kept(bundle, compile);

  Strings words = compile;
  words.push_back(cache_dir() / "kernels.db");
  CHECK_THAT(complaint(words, 2), has("would replace"));
  words.back() = files.write("k.cubin", "an earlier output");
  const std::int64_t bytes = only_kernel(words).at("bytes").integer();
  CHECK(std::ssize(read_file(words.back())) == bytes);
}

TEST_CASE_METHOD(Shell, "a ~ that the shell did not expand means the home folder") {
  variables["HOME"] = files.path();
  variables["WARPKILN_CACHE_DIR"] = "~/kiln";
  variables["WARPKILN_RECORD"] = "~/seen.jsonl";
  files.write("k.cu", "__global__ void k() {}");
  json({"compile", "~/k.cu", "--entry", "k", "--arch", "90", "--output=~/k.cubin"});
  for (const char* name : {"kiln/kernels.db", "seen.jsonl", "k.cubin"}) CHECK(is_file(files / name));
}

TEST_CASE_METHOD(Shell, "logs go to standard error, and only when asked for") {
  CHECK(run({"compile", scale, "--arch", "80"}).err.empty());
  variables["WARPKILN_LOG"] = "debug";
  CHECK_THAT(run({"compile", scale, "--arch", "90"}).err, has("compiled scale for sm_90"));
  CHECK(only_kernel({"compile", scale, "--arch", "90"}).at("origin").text() == "cache");
}

TEST_CASE_METHOD(Shell, "doctor reports the GPUs, NVRTC and the cache") {
  const auto report = [&] { return JsonField::parse(run({"doctor", "--json"}).out, "stdout"); };
  CHECK(report().at("gpus").items().empty());
  CHECK_THAT(run({"doctor"}).out, has("nvidia-smi"));
  variables["FAKE_CUDA_GPUS"] = "90,80";
  CHECK(each(report().at("gpus"), "arch") == Strings{"sm_90", "sm_80"});
  CHECK(is_file(report().at("nvrtc").at("path").text()));
  CHECK_THAT(report().at("cache").at("path").text(), has(cache_dir()));
}

TEST_CASE_METHOD(Shell, "the cache is listed, verified, pruned and cleared") {
  json({"compile", scale, "T=f16", "--arch", "80,86,90"});
  CHECK(json({"cache", "stats"}).at("entries").integer() == 3);
  CHECK(only_kernel({"cache", "list", "scale", "--arch", "86", "--dtype", "half"}).at("shape").text() == "WIDTH=128");
  CHECK(json({"cache", "verify"}).at("faults").items().empty());

  Connection(cache_dir() / "kernels.db", Connection::Access::create)
      .run_script("UPDATE cubins SET cubin = 1 WHERE id = 1");
  CHECK(json({"cache", "verify"}, 1).at("entries").integer() == 2);
  CHECK_THAT(json({"cache", "prune", "--older-than", "30"}, 2).at("error").at("message").text(), has("such as 30d"));
  CHECK(json({"cache", "prune", "--older-than", "1d"}).at("removed").integer() == 0);
  const std::int64_t bytes = json({"cache", "stats"}).at("bytes").integer();
  CHECK(json({"cache", "prune", "--max-size", std::to_string(bytes - 1)}).at("entries").integer() == 1);
  CHECK(json({"cache", "clear"}).at("entries").integer() == 0);
}

TEST_CASE_METHOD(Shell, "run does not pass a GPU that computed nothing", "[ops]") {
  variables["FAKE_CUDA_GPUS"] = "90";
  const JsonField report = json({"run", "gated_gemm", "M=100", "K=64", "N=64"}, 1);
  CHECK_FALSE(report.at("passed").flag());
  CHECK(each(report.at("kernels"), "name") == Strings{"gated_gemm_hopper"});
  // A tensor of one axis is a single row.
  CHECK_FALSE(json({"run", "elementwise", "N0=1001"}, 1).at("passed").flag());
}

}  // namespace warpkiln::test
