#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/process.hpp"
#include "cuda/toolkit.hpp"
#include "package/tools.hpp"
#include "recipe/kernel_template.hpp"

namespace warpkiln::test {
using detail::KernelTemplate;
using detail::Strings;
namespace {

/// The project in consumer/, copied outside the checkout.
class Consumer {
 public:
  Consumer() {
    fs::copy(source_dir() / "tests/package/consumer", project(), fs::copy_options::recursive);
    fs::copy(source_dir() / "examples/scale", project() / "scale", fs::copy_options::recursive);
    // An installed Warpkiln does not look in the checkout, where NVRTC may be.
    environment_["WARPKILN_NVRTC"] =
        detail::find_toolkit({detail::environment("WARPKILN_NVRTC")}).toolkit.value().nvrtc;
    // So that ccache knows the sources again in another temporary folder.
    environment_["CCACHE_BASEDIR"] = scratch.path();
  }

  fs::path project() const { return scratch / "project"; }
  fs::path host() const { return scratch / "build/host"; }

  Outcome configure_with(const std::string& language, std::vector<std::string> options) const {
    using std::string;
    options.insert(options.begin(),
                   {kCmake, "-S", project(), "-B", scratch / "build", "-G", kGenerator, "-DHOST_LANGUAGE=" + language,
                    string("-DCMAKE_C_COMPILER=") + kCCompiler, string("-DCMAKE_CXX_COMPILER=") + kCxxCompiler,
                    string("-DCMAKE_CXX_COMPILER_LAUNCHER=") + kCompilerLauncher});
    return run_program(options, environment_);
  }

  /// Against an installed Warpkiln.
  Outcome configure(const std::string& language, const fs::path& prefix, const std::string& signing = "") const {
    return configure_with(language, {"-DCMAKE_PREFIX_PATH=" + prefix.string(), "-DSIGNING=" + signing,
                                     std::string("-DCMAKE_EXE_LINKER_FLAGS=") + kHostFlags});
  }

  std::string build(const Outcome& configured = {}) const {
    INFO(configured.out << configured.err);
    REQUIRE(configured.status == 0);
    Environment environment = environment_;
    environment["WARPKILN_COMPILE"] = "off";  // Meant for the host; the bundle must be built all the same.
    return output_of({kCmake, "--build", scratch / "build", "--parallel", std::to_string(detail::usable_cores())},
                     environment);
  }

  std::string run_with_compiler() const {
    return output_of({host(), project() / "scale"}, with_fake_gpus("90", environment_));
  }

  /// With no compiler and no cache, only a bundle can serve.
  std::string run_deployed(const std::string& gpu, Environment environment = {}) const {
    environment["WARPKILN_NVRTC"] = scratch / "absent";
    environment["WARPKILN_CACHE_DIR"] = scratch / "empty";
    return run_program({host(), project() / "scale"}, with_fake_gpus(gpu, environment)).out;
  }

  Scratch scratch;

 private:
  Environment environment_;
};

constexpr const char* kHitThenMiss = "bundle_hits=1\ncaught code 4\n";

/// A repository of the sources as they are now, committed or not.
fs::path commit_sources(const Scratch& scratch, const Strings& left_out) {
  fs::path repository = scratch / "repository";
  fs::create_directories(repository / "tools");
  for (const char* part : {"CMakeLists.txt", "cmake", "include", "kernel_templates", "src", "tools/cli", "tuning_db"}) {
    if (fs::exists(source_dir() / part)) fs::copy(source_dir() / part, repository / part, fs::copy_options::recursive);
  }
  for (const std::string& part : left_out) REQUIRE(fs::remove_all(repository / part) > 0);
  // Under a git hook these would point at the checkout's own repository.
  const Environment apart{{"GIT_DIR", std::nullopt},
                          {"GIT_WORK_TREE", std::nullopt},
                          {"GIT_INDEX_FILE", std::nullopt},
                          {"GIT_CONFIG_GLOBAL", "/dev/null"}};
  output_of({"git", "-C", repository, "init", "--initial-branch=main"}, apart);
  output_of({"git", "-C", repository, "add", "--all"}, apart);
  output_of(
      {"git", "-C", repository, "-c", "user.name=test", "-c", "user.email=", "commit", "--message=Add the sources"},
      apart);
  return repository;
}

/// Builds the project with Warpkiln fetched into it. Short of a full run, only the objects that match `compiled` are
/// compiled, and the rest are taken from this build.
void build_fetched(const Consumer& consumer, const std::string& compiled, Strings options = {},
                   const Strings& left_out = {}) {
  options.push_back("-DGIT_URL=file://" + commit_sources(consumer.scratch, left_out).string());
  options.push_back("-DCUDAToolkit_ROOT=" + fs::path(kCudaHeaders).parent_path().string());
  if (!full_run()) {
    const fs::path launcher = source_dir() / "tests/package/borrow_object.sh";
    options.push_back(fmt::format("-DCMAKE_CXX_COMPILER_LAUNCHER={};{};{}", launcher.string(), build_dir().string(),
                                  "builtin_reader,embedded_builtin," + compiled));
    options.push_back(std::string("-DWARPKILN_UNITY=") + kUnity);
  }
  consumer.build(consumer.configure_with("CXX", options));
}

Outcome run_fetched_cli(const Consumer& consumer, Strings words) {
  words.insert(words.begin(), consumer.scratch / "build/_deps/warpkiln-build/bin/warpkiln");
  return run_program(words, {{"WARPKILN_CACHE_DIR", consumer.scratch / "cache"}});
}

/// With these, `verify --stale` compares sources alone. Otherwise it would compile each kernel whose source has
/// changed.
fs::path manifests_without_code_hashes(const fs::path& scratch) {
  constexpr const char* kName = "verification.manifest.json";
  fs::path folder = scratch / "tuning_db";
  for (const fs::path& card : fs::directory_iterator(source_dir() / "tuning_db")) {
    if (!fs::exists(card / kName)) continue;
    detail::Json manifest = detail::Json::parse(detail::read_text(card / kName));
    for (detail::Json& entry : manifest.at("kernels")) entry["code_hash"] = "";
    fs::create_directories(folder / card.filename());
    detail::write_file(folder / card.filename() / kName, manifest.dump());
  }
  return folder;
}

}  // namespace

TEST_CASE("a C++ project finds the package, links a bundle in, and follows changes to its inputs") {
  const Consumer consumer;
  consumer.build(consumer.configure("CXX", install_into(consumer.scratch)));
  CHECK(consumer.run_deployed("80") == kHitThenMiss);
  CHECK(consumer.run_deployed("90") == kHitThenMiss);
  CHECK(consumer.run_deployed("100") == "caught code 4\n");
  CHECK_THAT(consumer.build(), !has("Building"));

  const fs::path source = consumer.project() / "scale/scale.cu";
  consumer.scratch.write(source, detail::read_text(source) + "// Changed.\n");
  CHECK(consumer.run_deployed("90") == "caught code 4\n");
  consumer.build();
  CHECK(consumer.run_deployed("90") == kHitThenMiss);
}

TEST_CASE("a project with only C enabled links a signed bundle in") {
  const Consumer consumer;
  const fs::path prefix = install_into(consumer.scratch);
  const std::string ours = consumer.project() / "ours";
  const std::string theirs = consumer.project() / "theirs";
  for (const std::string& key : {ours, theirs}) output_of({prefix / "bin/warpkiln", "bundle", "keygen", "-o", key});
  consumer.build(consumer.configure("C", prefix, "SIGN;ours"));
  CHECK_THAT(consumer.run_deployed("90", {{"WARPKILN_TRUSTED_KEYS", ours + ".pub"}}), has("bundle_hits=1 compiles=0"));
  CHECK_THAT(consumer.run_deployed("90", {{"WARPKILN_TRUSTED_KEYS", theirs + ".pub"}}), has("bundle_hits=0"));
}

TEST_CASE("a bad call of warpkiln_add_bundle stops the configuration and says why") {
  const Consumer consumer;
  const fs::path prefix = install_into(consumer.scratch);
  CHECK_THAT(consumer.configure("C", prefix, "SIGN").err, has("SIGN needs a value"));
  CHECK_THAT(consumer.configure("C", prefix, "NAME;my-kernels").err, has("C identifier"));
  CHECK_THAT(consumer.configure("C", prefix, "absent").err, has("TEMPLATES names"));
}

TEST_CASE("a host compiles where only the shared library was copied") {
  const Consumer consumer;
  const fs::path folder = consumer.host().parent_path();
  fs::create_directory(folder);
  fs::copy_file(install_into(consumer.scratch) / kLibDir / "libwarpkiln.so.0", folder / "libwarpkiln.so.0");
  std::vector<std::string> command = detail::split(kHostFlags, ' ');
  command.insert(command.begin(), {kCCompiler, "-I", source_dir() / "include", consumer.project() / "host.c", "-o",
                                   consumer.host(), folder / "libwarpkiln.so.0", "-Wl,-rpath,$ORIGIN"});
  output_of(command);
  CHECK_THAT(consumer.run_with_compiler(), has("bundle_hits=0 compiles=1"));
}

TEST_CASE("a C host builds with the flags from pkg-config") {
  const Consumer consumer;
  const fs::path libraries = install_into(consumer.scratch) / kLibDir;
  const std::string flags =
      output_of({"pkg-config", "--cflags", "--libs", "warpkiln"}, {{"PKG_CONFIG_PATH", libraries / "pkgconfig"}});
  fs::create_directory(consumer.host().parent_path());
  std::vector<std::string> command{kCCompiler,
                                   "-std=c99",
                                   "-pedantic-errors",
                                   consumer.project() / "host.c",
                                   "-o",
                                   consumer.host(),
                                   "-Wl,-rpath," + libraries.string()};
  for (const std::string& flag : detail::split(std::string(detail::trim(flags)) + " " + kHostFlags, ' '))
    command.push_back(flag);
  output_of(command);
  CHECK_THAT(consumer.run_with_compiler(), has("bundle_hits=0 compiles=1"));
}

TEST_CASE("a project builds Warpkiln through FetchContent and links a bundle in") {
  if (*kHostFlags != '\0') return skip("this second build would have no sanitizer");
  const Consumer consumer;
  build_fetched(consumer, "warpkiln_bindings.dir");  // They need the include paths of every layer.
  CHECK(consumer.run_deployed("90") == kHitThenMiss);
}

TEST_CASE("without its ops, Warpkiln builds, serves a user's template, and names the option when asked for an op") {
  if (*kHostFlags != '\0') return skip("this second build would have no sanitizer");
  const Consumer consumer;
  build_fetched(consumer, "builtin_ops", {"-DWARPKILN_WITH_OPS=OFF"}, {"src/ops"});
  CHECK(consumer.run_deployed("90") == kHitThenMiss);
  for (const char* name : {"gated_gemm", "pack_matrix"}) {
    const Outcome refused = run_fetched_cli(consumer, {"list", name});
    CHECK(refused.status == 2);
    CHECK_THAT(refused.err, has(name) && has("-DWARPKILN_WITH_OPS=OFF"));
  }
  const Outcome listed = run_fetched_cli(consumer, {"list"});
  CHECK(listed.status == 0);
  CHECK_THAT(listed.out, !has("gated_gemm") && !has("pack_matrix"));
  // The 16-bit types are the one built-in source that it keeps.
  CHECK(
      run_fetched_cli(consumer, {"explain", consumer.project() / "scale", "T=bf16", "WIDTH=64", "--arch=80"}).status ==
      0);
}

TEST_CASE("a developer's build sees an edit of a kernel without being built again", "[ops]") {
  if (*kHostFlags != '\0') return skip("this second build would have no sanitizer");
  const Consumer consumer;
  build_fetched(consumer, "builtin_ops", {"-DWARPKILN_TEMPLATES_FROM_DISK=ON"});
  const Strings compile{"compile", "pack_matrix", "--arch=80"};
  CHECK(run_fetched_cli(consumer, compile).status == 0);
  const Strings list_stale{"verify", "--stale", "--db",
                           manifests_without_code_hashes(consumer.scratch.path()).string()};
  const std::string stale = run_cli(list_stale).out;
  CHECK(!stale.empty());
  CHECK(run_fetched_cli(consumer, list_stale).out == stale);

  const fs::path templates = consumer.scratch / "build/_deps/warpkiln-src/kernel_templates";
  const fs::path source = templates / KernelTemplate::builtin("pack_matrix")->program.sources->main().name;
  detail::write_file(source, "#error the edit was seen\n" + detail::read_text(source));
  CHECK_THAT(run_fetched_cli(consumer, compile).err, has("the edit was seen"));
}

}  // namespace warpkiln::test
