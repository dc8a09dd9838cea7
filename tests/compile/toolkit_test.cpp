#include "cuda/toolkit.hpp"

#include <dlfcn.h>

#include "cuda/build_id.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

struct Layout {
  const char* variable;
  const char* folder;  // What the variable holds.
  const char* library;
  Strings include_dirs;
};

const std::string kSite = "lib/python3.12/site-packages/nvidia/";

/// Discovery reads a library but never loads it, so any ELF file can play NVRTC.
struct Machine : Sandbox {
  ScopedEnvironment bare{{{"CUDA_HOME", {}},
                          {"CUDA_PATH", {}},
                          {"LD_LIBRARY_PATH", {}},
                          {"VIRTUAL_ENV", {}},
                          {"CONDA_PREFIX", {}},
                          {"PYTHONPATH", {}},
                          {"WARPKILN_NVRTC", {}}}};

  fs::path install(const fs::path& library, const fs::path& from = build_dir() / "fake_driver/libcuda.so.1") const {
    const fs::path copy = files.write(library, "");
    fs::copy_file(from, copy, fs::copy_options::overwrite_existing);  // A sanitized library is too large for read_file.
    return fs::canonical(copy);
  }
  /// With the builtins library that tells its version.
  fs::path install_version(const fs::path& folder, const std::string& version) const {
    files.write(folder / ("libnvrtc-builtins.so." + version), "");
    return install(folder / ("libnvrtc.so." + version.substr(0, 2)));
  }
  /// As version 1 of the stores has it.
  Digest identity(const fs::path& library, const Source& source) const {
    const auto engine = make_engine({.cache_dir = "", .nvrtc = library});
    const Recipe recipe = recipe_of(source);
    return engine->compiler().released_identity(recipe).value_or(engine->compiler().identity(recipe).value());
  }
};

}  // namespace

TEST_CASE_METHOD(Machine, "NVRTC and its headers are found in toolkit, conda and pip layouts") {
  const std::string cuda13 = kSite + "cu13/lib/libnvrtc.so.13";
  const std::string cuda12 = kSite + "cuda_nvrtc/lib/libnvrtc.so.12";
  const std::vector<Layout> layouts {
    {"CUDA_HOME", "", "lib64/libnvrtc.so.13", {"include", "include/cccl"}},
        {"CUDA_PATH", "", "lib64/libnvrtc.so.12", {"include"}}, {"PATH", "bin", "lib64/libnvrtc.so.13", {"include"}},
        {"LD_LIBRARY_PATH", "lib", "lib/libnvrtc.so.12", {"include"}},
        {"CONDA_PREFIX", "", "lib/libnvrtc.so.12", {"include"}},
#if defined(__x86_64__)
        {"CONDA_PREFIX",
         "",
         "lib/libnvrtc.so.13",
         {"targets/x86_64-linux/include", "targets/x86_64-linux/include/cccl"}},
#endif
        {"CONDA_PREFIX", "", cuda13.c_str(), {kSite + "cu13/include"}},
        {"VIRTUAL_ENV", "", cuda13.c_str(), {kSite + "cu13/include", kSite + "cu13/include/cccl"}}, {
      "PYTHONPATH", "lib/python3.12/site-packages", cuda12.c_str(), {
        kSite + "cuda_runtime/include", kSite + "cuda_cccl/include", kSite + "cuda_nvcc/include"
      }
    }
  };
  for (std::size_t index = 0; index < layouts.size(); ++index) {
    const Layout& layout = layouts[index];
    CAPTURE(layout.variable, layout.library);
    const fs::path root = fs::canonical(files.path()) / std::to_string(index) / "prefix";
    const fs::path library = install_version((root / layout.library).parent_path(),
                                             std::string(layout.library).ends_with("13") ? "13.0" : "12.9");
    files.write(root / "bin/nvcc", "");
    std::vector<fs::path> include_dirs;
    for (const std::string& folder : layout.include_dirs)
      fs::create_directories(include_dirs.emplace_back(root / folder));
    files.write(include_dirs[0] / "cuda_fp16.h", "");

    const ScopedEnvironment variable(layout.variable,
                                     (files / "absent").string() + ":" + (root / layout.folder).string());
    const Toolkit toolkit = find_toolkit({}).toolkit.value();
    CHECK(toolkit.nvrtc == library);
    CHECK(toolkit.found_by == layout.variable);
    CHECK(toolkit.include_dirs() == include_dirs);
  }
}

TEST_CASE_METHOD(Machine, "the first NVRTC that suits the driver and the GPU is taken") {
  install_version("ancient/lib64", "12.1");
  install("broken/lib64/libnvrtc.so.12");
  const fs::path old = install_version("old/lib64", "12.6");
  const fs::path newest = install_version("site/nvidia/cu13/lib", "13.0");
  const fs::path recent = install_version("site/nvidia/cuda_nvrtc/lib", "12.9");
  const auto chosen = [&](const char* home, int driver_version, int sm) {
    const ScopedEnvironment variable("CUDA_HOME", files / home);
    return find_toolkit({std::nullopt, files / "site", driver_version, sm}).toolkit.value().nvrtc;
  };
  CHECK(chosen("old", 13000, 90) == old);
  CHECK(chosen("old", 13000, 120) == newest);
  CHECK(chosen("old", 12080, 120) == recent);
  CHECK(chosen("ancient", 13000, 90) == newest);
  CHECK(chosen("broken", 13000, 90) == newest);
  CHECK(chosen("ancient", 13000, 70) == recent);
}

TEST_CASE_METHOD(Machine, "doctor reports an NVRTC that lacks its builtins") {
  if (!is_file(oldest_nvrtc())) return skip("tools/test.sh installs NVRTC 12.4");
  const Outcome doctor = run_cli({"doctor"}, {{"WARPKILN_NVRTC", install("alone/libnvrtc.so.12", oldest_nvrtc())}});
  CHECK_THAT(doctor.out, has("libnvrtc-builtins.so.12.4"));
}

TEST_CASE_METHOD(Machine, "when WARPKILN_NVRTC is wrong, no other library is tried") {
  // Any of the system's would do. A sanitized one of ours could not be loaded at all.
  Dl_info maths{};
  REQUIRE(::dladdr(::dlsym(::dlopen("libm.so.6", RTLD_LAZY), "cbrt"), &maths) != 0);
  for (const auto& [library, cause] :
       {std::pair{files / "absent.so", "not a readable"}, std::pair{files.write("text.so", "hello"), "not a readable"},
        std::pair{install("other/libnvrtc.so.13", maths.dli_fname), "it lacks nvrtcVersion"}}) {
    const ScopedEnvironment chosen("WARPKILN_NVRTC", library);
    const auto engine = make_engine(options());
    CHECK_THAT(error_of([&] { engine->compiler().nvrtc(); }, ErrorCode::unavailable),
               has(library.filename()) && has(cause) && has("WARPKILN_NVRTC"));
  }
}

TEST_CASE_METHOD(Machine, "a released kernel's compiler is its build and the toolkit headers that a kernel reaches") {
  const Source with_header{.text = "#include <cuda_fp16.h>", .entry = "k"};
  for (const fs::path toolkit : {"a", "b"}) {
    files.write(toolkit / "include/cuda_fp16.h", "#include \"detail/deep.h\"");
    files.write(toolkit / "include/detail/deep.h", "// 1");
    files.write(toolkit / "include/unused.h", toolkit.string());
  }
  const fs::path first = install("a/lib/libnvrtc.so.13");
  const fs::path second = install("b/lib/libnvrtc.so.13");
  CHECK(identity(first, with_header) == identity(second, with_header));

  files.write("b/include/detail/deep.h", "// 2");
  CHECK(identity(first, with_header) != identity(second, with_header));
  CHECK(identity(first, tiny_source()) == identity(second, tiny_source()));

  install(second, build_dir() / "lib/libwarpkiln.so");
  CHECK(read_build_id(first) != read_build_id(second));
  CHECK(identity(first, tiny_source()) != identity(second, tiny_source()));
}

TEST_CASE_METHOD(Sandbox, "another NVRTC misses, and says so when it has no headers") {
  if (!is_file(oldest_nvrtc())) return skip("tools/test.sh installs NVRTC 12.4");
  const Digest key = resolve_afresh(*this, tiny_source()).artifact->key();
  const ScopedEnvironment chosen("WARPKILN_NVRTC", oldest_nvrtc());
  const Resolved old = resolve_afresh(*this, tiny_source());
  CHECK(old.origin == Origin::compiled);
  CHECK(old.artifact->compiler_version == 12040);
  CHECK(old.artifact->key() != key);

  const Source needs_header{.text = "#include <cuda_bf16.h>\n__global__ void k() {}", .entry = "k"};
  CHECK_THAT(error_of([&] { resolve_afresh(*this, needs_header); }, ErrorCode::compile_failed),
             has("cuda_bf16.h") && has("pip install") && has("nvidia-cuda-runtime-cu12==12.4.*"));
}

TEST_CASE_METHOD(Sandbox, "a GPU that is newer than NVRTC gets PTX") {
  if (!is_file(oldest_nvrtc())) return skip("tools/test.sh installs NVRTC 12.4");
  Environment changes = with_fake_gpus("120", environment());
  changes["WARPKILN_NVRTC"] = oldest_nvrtc();
  changes["FAKE_CUDA_TRACE"] = "1";
  CHECK_THAT(run_cli({"run", source_dir() / "examples/scale", "T=f32", "rows=8"}, changes).err,
             has("does not know sm_120") && has("PTX for sm_90") && has("launch _Z5scale"));
}

}  // namespace warpkiln::test
