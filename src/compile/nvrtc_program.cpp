#include "compile/nvrtc_program.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/fail.hpp"
#include "base/process.hpp"
#include "compile/worker_pool.hpp"
#include "polynomial/generator/source.hpp"

namespace warpkiln::detail {
namespace {

Params values_of(const std::map<std::string, Constant>& constants) {
  Params values;
  for (const auto& [name, constant] : constants) values[name] = constant.value;
  return values;
}

class ProgramHandle {
 public:
  ProgramHandle(const Nvrtc& nvrtc, const Recipe& recipe) : nvrtc_(nvrtc) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    std::string generated;
    for (const SourceFile& file : recipe.program.sources->files) {
      const bool stands_in = file.name == polynomial::kGeneratedHeader && file.text == polynomial::generator_stand_in();
      if (stands_in) generated = polynomial::generate_header(values_of(recipe.constants));
      names.push_back(file.name.c_str());
      texts.push_back((stands_in ? generated : file.text).c_str());
    }
    check(nvrtc.create_program(&program_, recipe.text.c_str(), "warpkiln_constants.cu", static_cast<int>(names.size()),
                               texts.data(), names.data()));
  }
  ProgramHandle(const ProgramHandle&) = delete;
  ProgramHandle& operator=(const ProgramHandle&) = delete;
  ~ProgramHandle() { nvrtc_.destroy_program(&program_); }

  nvrtcProgram get() const { return program_; }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail(ErrorCode::unavailable, "NVRTC failed: {}", nvrtc_.error_string(result));
  }

  std::string fetch(nvrtcResult (*size_of)(nvrtcProgram, std::size_t*),
                    nvrtcResult (*copy)(nvrtcProgram, char*)) const {
    std::size_t size = 0;
    check(size_of(program_, &size));
    std::string contents(size, '\0');
    if (size > 0) check(copy(program_, contents.data()));
    return contents;
  }

 private:
  const Nvrtc& nvrtc_;
  nvrtcProgram program_ = nullptr;
};

/// The number just before `words` in `text`, or 0.
int number_before(std::string_view text, std::string_view words) {
  const std::size_t end = text.find(words);
  if (end == std::string_view::npos) return 0;
  std::size_t begin = end;
  while (begin > 0 && is_digit(text[begin - 1])) --begin;
  int number = 0;
  std::from_chars(text.data() + begin, text.data() + end, number);
  return number;
}

void read_statistics(std::string_view log, Artifact& artifact) {
  const std::size_t section = log.find(fmt::format("entry function '{}'", artifact.lowered_name));
  if (section == std::string_view::npos) return;
  artifact.registers = number_before(log.substr(section), " registers");
  // An array that never reached registers costs as much as a spill, but ptxas counts it only in the frame.
  artifact.spill_bytes = std::max(number_before(log.substr(section), " bytes spill stores"),
                                  number_before(log.substr(section), " bytes stack frame"));
}

std::string without_statistics(const std::string& log) {
  std::istringstream lines(log.substr(0, log.find('\0')));
  std::string kept;
  for (std::string line; std::getline(lines, line);) {
    const bool statistic = (line.starts_with("ptxas info") && line.find("Performance Loss") == std::string::npos) ||
                           line.find("bytes stack frame") != std::string::npos;
    if (!statistic) kept += line + "\n";
  }
  return std::string(trim(kept));
}

int cancel_if_exiting(void* /*payload*/, void* /*reserved*/) { return process_is_exiting() ? 1 : 0; }

}  // namespace

NvrtcOutput run_nvrtc(const Nvrtc& nvrtc, const Recipe& recipe, const Strings& options) {
  const ExitGuard exit_guard;
  hold_exit_until_thread_ends();  // NVRTC then frees its data for the thread, under a lock that `exit` destroys.
  const ForkGuard fork_guard;
  // The exit may have begun while NVRTC was loading, and have destroyed parts of it.
  if (process_is_exiting() && WorkerPool::is_worker_thread()) fail(ErrorCode::unavailable, "the process is exiting");
  const ProgramHandle program(nvrtc, recipe);
  const char* entry = recipe.program.entry.c_str();
  program.check(nvrtc.add_name_expression(program.get(), entry));
  // A compile that starts during exit was asked for by a destructor, which is waiting for it.
  if (nvrtc.set_flow_callback != nullptr && !process_is_exiting()) {
    nvrtc.set_flow_callback(program.get(), cancel_if_exiting, nullptr);
  }
  std::vector<const char*> words;
  for (const std::string& option : options) words.push_back(option.c_str());
  const nvrtcResult result = nvrtc.compile_program(program.get(), static_cast<int>(words.size()), words.data());
  wait_for_guards_at_exit();  // NVRTC makes its statics as it first needs them.

  const std::string log = program.fetch(nvrtc.log_size, nvrtc.log);
  NvrtcOutput output{std::nullopt, without_statistics(log)};
  if (result != NVRTC_SUCCESS) {
    if (output.log.empty()) output.log = nvrtc.error_string(result);
    if (log.find("__nv_name_map") != std::string::npos) {
      output.log += fmt::format("\nCheck that the entry '{}' names one __global__ function of the source.", entry);
    }
    return output;
  }

  Artifact artifact;
  artifact.recipe_id = recipe.id;
  artifact.compiler_version = nvrtc.version;
  artifact.arch = recipe.arch;
  const char* lowered = nullptr;
  program.check(nvrtc.lowered_name(program.get(), entry, &lowered));
  artifact.lowered_name = lowered;
  artifact.cubin = program.fetch(nvrtc.cubin_size, nvrtc.cubin);
  read_statistics(log, artifact);
  if (artifact.cubin.empty()) {
    output.log = "NVRTC made no machine code; remove options such as -dlto that ask for an intermediate form.";
  } else if (artifact.registers == 0) {
    output.log = fmt::format("The entry '{}' is not a __global__ function that this source defines.", entry);
  } else {
    output.artifact = std::move(artifact);
  }
  return output;
}

}  // namespace warpkiln::detail
