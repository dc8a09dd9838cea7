#include "compile/compiler.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "compile/late_destructors.hpp"
#include "compile/nvrtc_program.hpp"
#include "cuda/nvrtc.hpp"
#include "cuda/trace.hpp"

namespace warpkiln::detail {
namespace {

void require_arch(const Nvrtc& nvrtc, const Arch& arch) {
  if (std::find(nvrtc.sms.begin(), nvrtc.sms.end(), arch.sm) != nvrtc.sms.end()) return;
  Strings known;
  for (const int sm : nvrtc.sms) known.push_back(Arch{sm}.name());
  fail(ErrorCode::unavailable,
       "NVRTC {} cannot compile for {}; it knows {}. Check the name, or point WARPKILN_NVRTC at {} NVRTC",
       format_cuda_version(nvrtc.version), arch.name(), join(known, ", "),
       !nvrtc.sms.empty() && arch.sm < nvrtc.sms.front() ? "an older" : "a newer");
}

}  // namespace

Compiler::Compiler(std::optional<fs::path> library, Log& log) : library_(std::move(library)), log_(log) {}

Compiler::~Compiler() = default;

const ToolkitSearch& Compiler::search() {
  const Lock lock(mutex_);
  if (!search_) search_ = find_toolkit(library_);
  return *search_;
}

ToolkitHeaders& Compiler::headers() {
  const Toolkit& toolkit = search().toolkit.value();
  const Lock lock(mutex_);
  if (!headers_) headers_ = std::make_unique<ToolkitHeaders>(toolkit.include_dirs());
  return *headers_;
}

std::optional<Digest> Compiler::identity(const Recipe& recipe) {
  const auto& toolkit = search().toolkit;
  if (!toolkit) return std::nullopt;
  Hasher hasher;
  hasher.add(toolkit->build_id);
  if (!recipe.toolkit_includes.empty()) hasher.add(headers().fingerprint(recipe.toolkit_includes));
  return hasher.finish();
}

const Nvrtc& Compiler::nvrtc() {
  const ToolkitSearch& found = search();
  if (!found.toolkit) fail(ErrorCode::unavailable, "{}", found.failure);
  const Lock lock(mutex_);
  if (!nvrtc_) {
    const ExitGuard guard;
    nvrtc_ = std::make_unique<Nvrtc>(found.toolkit->nvrtc);
    wait_for_guards_at_exit();
    guard_later_destructors(reinterpret_cast<const void*>(nvrtc_->compile_program));
  }
  return *nvrtc_;
}

// Beyond the recipe's own options these are housekeeping, which leaves the machine code as it is.
Strings Compiler::options_for(const Recipe& recipe) {
  Strings options{"--gpu-architecture=" + recipe.arch.name(), "--no-source-include", "--modify-stack-limit=false",
                  "--ptxas-options=--verbose"};
  if (nvrtc().has_own_cache()) options.emplace_back("--no-cache");
  const auto include = [&](const std::vector<fs::path>& folders) {
    for (const fs::path& folder : folders) options.push_back("--include-path=" + folder.string());
  };
  if (const auto& untracked = recipe.program.sources->untracked) include(untracked->include_dirs);
  if (!recipe.toolkit_includes.empty() || !recipe.cacheable()) include(headers().folders());
  options.insert(options.end(), recipe.program.options.begin(), recipe.program.options.end());
  return options;
}

Artifact Compiler::compile(const Recipe& recipe) {
  const TraceRange range("compile", recipe.label.name);
  const Nvrtc& library = nvrtc();
  require_arch(library, recipe.arch);
  Strings options = options_for(recipe);
  const Digest compiler_id = identity(recipe).value();

  std::optional<PrecompiledHeaders::Lease> lease;
  if (library.has_precompiled_headers() && !recipe.precompilable.empty() && recipe.cacheable()) {
    lease.emplace(precompiled_, Hasher().add(recipe.precompilable).add(compiler_id).add(join(options, "\n")).finish());
    if (!lease->folder().empty()) {
      options.insert(options.end(), {"--pch", "--pch-dir=" + lease->folder().string(), "--pch-messages=false"});
    }
  }

  NvrtcOutput output;
  run_on_large_stack([&] { output = run_nvrtc(library, recipe, options); });
  if (!output.artifact) {
    const bool lacks_headers =
        output.log.find("could not open source file") != std::string::npos && headers().folders().empty();
    throw CompileError(
        fmt::format("compiling {} for {} failed:\n{}{}", recipe.label.name, recipe.arch.name(), output.log,
                    lacks_headers ? "\nNo CUDA headers were found beside NVRTC. If that file is one, "
                                    "install the toolkit or `pip install nvidia-cuda-runtime "
                                    "nvidia-cuda-cccl nvidia-cuda-crt`."
                                  : ""),
        output.log, recipe.text + recipe.program.sources->main().text, options);
  }
  if (lease) lease->succeeded();
  if (!output.log.empty()) log_.info("compiling {}:\n{}", recipe.label.name, output.log);
  output.artifact->compiler_id = compiler_id;
  return *std::move(output.artifact);
}

}  // namespace warpkiln::detail
