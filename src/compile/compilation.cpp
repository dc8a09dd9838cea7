#include "compile/compilation.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "compile/compiler_paths.hpp"
#include "compile/entry_advice.hpp"
#include "compile/standard_headers.hpp"
#include "cuda/cubin.hpp"
#include "recipe/gemm_template.hpp"
#include "recipe/source_reader.hpp"

namespace warpkiln::detail {
namespace {

using Cause = CompilerFault::Cause;

constexpr int kFirstWithPrecompiledHeaders = 12080;
constexpr int kMostRuns = 64;

bool silences_warnings(const std::string& option) { return option_key(option) == "disable-warnings"; }

bool defines_kernel(std::string_view code, const std::string& lowered_name) {
  return std::ranges::any_of(list_symbols(code), [&](const CodeSymbol& symbol) {
    return symbol.kind == CodeSymbol::Kind::kernel && symbol.lowered_name == lowered_name;
  });
}

bool ran_out_of_memory(const protocol::Result& result) {
  return result.status == NVRTC_ERROR_OUT_OF_MEMORY ||
         (result.status != NVRTC_SUCCESS && result.log.find("rror: out of memory") != std::string::npos);
}

}  // namespace

const Nvrtc& nvrtc_in_host(const fs::path& library) {
  static auto* const mutex = new Mutex;
  static auto* const loaded = new std::map<fs::path, Nvrtc>;
  const Lock lock(*mutex);
  try {
    return loaded->try_emplace(library, library.string()).first->second;
  } catch (const std::runtime_error& error) {
    refuse_as_nvrtc(library, error.what());
  }
}

// Beyond the recipe's own options these are housekeeping, which leaves the machine code as it is.
protocol::Request Compilation::request_for(const TranslationUnit::Head& head, const Strings& search_options) const {
  Strings options{"--gpu-architecture=" + recipe_.arch.name(), "--ptxas-options=--verbose"};
  options.insert(options.end(), search_options.begin(), search_options.end());
  std::ranges::remove_copy_if(recipe_.program.options, std::back_inserter(options), silences_warnings);
  options.emplace_back(CompilerLog::kReportUndefined);
  std::error_code removed;
  return {unit_.program_text(head), unit_.name_expressions(), std::move(options), fs::current_path(removed)};
}

CompilerLog Compilation::read_log(const protocol::Result& result) const {
  return {result.log,
          recipe_.program.entry.empty() || result.lowered_names.empty() ? "" : result.lowered_names.front()};
}

void Compilation::require_arch(const protocol::Hello& hello) const {
  if (std::ranges::count(hello.sms, recipe_.arch.sm) != 0) return;
  Strings known;
  for (const int sm : hello.sms) known.push_back(Arch{sm}.name());
  fail(ErrorCode::unavailable,
       "NVRTC {} cannot compile for {}; it knows {}. Check the name, or point WARPKILN_NVRTC at {} NVRTC",
       format_cuda_version(hello.version), recipe_.arch.name(), join(known, ", "),
       !hello.sms.empty() && recipe_.arch.sm < hello.sms.front() ? "an older" : "a newer");
}

std::unique_ptr<PrecompiledHead> Compilation::choose_head(const protocol::Hello& hello) {
  if (tools_.precompiled == nullptr || hello.version < kFirstWithPrecompiledHeaders || hello.address_layout.empty() ||
      unit_.has_line_table())
    return nullptr;
  Hasher compiler;
  compiler.add(tools_.toolkit.build_id).add(hello.address_layout);
  for (const std::string& option : request_for({}, FileServer(unit_, tools_.headers).search_options()).options)
    compiler.add(option);
  return PrecompiledHead::choose(unit_, {*tools_.precompiled, *tools_.notes, tools_.headers, compiler.finish()});
}

bool Compilation::learn_from(const FileServer& server) {
  bool has_changed = false;
  for (const FileServer::Lookup& lookup : server.lookups()) {
    const bool is_toolkits = lookup.side == FileServer::Lookup::Side::toolkit;
    if (!lookup.file || (!is_toolkits && lookup.is_listed) || !studied_.insert(lookup.file->digest).second) continue;
    const std::string_view text = lookup.file->text();
    has_changed =
        (is_toolkits ? unit_.learn_from_toolkit_file(text) : unit_.learn_from_unlisted_file(text)) || has_changed;
  }
  return has_changed;
}

bool Compilation::learn_from(const CompilerLog& log) {
  bool has_changed = false;
  for (const std::string& name : log.undefined_names) has_changed = unit_.learn_of_undefined(name) || has_changed;
  return has_changed;
}

protocol::Result Compilation::send(ProcessPool& processes, std::unique_ptr<CompileProcess> process,
                                   const protocol::Request& request, FileServer& server) const {
  std::string* listing = tools_.listing;
  if (listing != nullptr) *listing = fmt::format("// Options: {}\n{}", join(request.options, " "), request.text);
  std::set<std::string> listed;
  protocol::Result result = process->run(request.message(), [&](const std::string& path) {
    protocol::Message answer = server.answer(path);
    const auto in_tree = listing != nullptr && answer.front() == protocol::kFile ? tree_path_of(path) : std::nullopt;
    if (in_tree && listed.insert(path).second) {
      *listing += fmt::format("\n// File: {}\n{}", *in_tree, answer.back());
    }
    return answer;
  });
  if (ran_out_of_memory(result)) {
    throw CompilerFault(Cause::out_of_memory, "the compiler ran out of memory; free some, or make the kernel smaller");
  }
  // An error can leave NVRTC half-way through its work.
  if (result.status == NVRTC_SUCCESS) processes.give_back(std::move(process), recipe_.program.options);
  return result;
}

Compilation::Output Compilation::run_in(ProcessPool& processes) {
  std::unique_ptr<PrecompiledHead> failed_head;
  bool head_had_errors = false;
  for (int run = 1;; ++run) {
    std::unique_ptr<CompileProcess> process = processes.take(recipe_.program.options);
    const protocol::Hello hello = process->hello();
    const bool was_idle = process->has_compiled();
    require_arch(hello);
    std::unique_ptr<PrecompiledHead> precompiled = failed_head ? nullptr : choose_head(hello);
    FileServer own_server(unit_, tools_.headers);
    FileServer& server = precompiled ? precompiled->server() : own_server;
    const TranslationUnit::Head head = precompiled ? precompiled->head() : unit_.toolkit_head();
    server.set_head(head);
    protocol::Request request = request_for(head, server.search_options());
    if (precompiled) {
      precompiled->add_to(request);
      tools_.log.debug("{} {} a precompiled header", recipe_.label.name,
                       precompiled->is_being_made() ? "makes" : "uses");
    }

    protocol::Result result;
    try {
      result = send(processes, std::move(process), request, server);
    } catch (const CompilerFault& fault) {
      if (fault.cause() == Cause::gone_while_idle && was_idle && run < kMostRuns) continue;
      if (!precompiled || fault.cause() == Cause::timeout) throw;
      precompiled->conclude(false);
      failed_head = std::move(precompiled);
      continue;
    }
    const CompilerLog log = read_log(result);
    const bool has_compiled = result.status == NVRTC_SUCCESS;
    if (run == kMostRuns)
      reject("the preprocessor's view of the constants does not settle; test them with `if constexpr`");
    if (precompiled) {
      const bool reads_late_name = head.opening > unit_.toolkit_head().opening && unit_.misses_any(log.undefined_names);
      if (!precompiled->conclude(has_compiled && !reads_late_name)) continue;
      if (!has_compiled || reads_late_name) {
        head_had_errors = true;
        failed_head = std::move(precompiled);
        continue;
      }
    }
    if (learn_from(server) || learn_from(log)) continue;
    Reads reads = server.reads(Hasher().add(tools_.toolkit.build_id).finish());
    if (has_compiled && failed_head) failed_head->give_up(head_had_errors);
    return {artifact_from(std::move(result), log, hello.version, request.options), std::move(reads)};
  }
}

Artifact Compilation::run_in_host() {
  const SourceSet& sources = *recipe_.program.sources;
  const ForkGuard guard;
  const Nvrtc& nvrtc = nvrtc_in_host(tools_.toolkit.nvrtc);
  require_arch(nvrtc.description());
  Strings search_options;
  for (const fs::path& folder : tools_.headers.folders()) search_options.push_back("--include-path=" + folder.string());
  Strings paths{std::string(TranslationUnit::kHeadPath), std::string(TranslationUnit::kMainPath)};
  for (const SourceFile& file : sources.files)
    paths.push_back(SourceTree::path_in(SourceLayout::kSourceRoot, file.name));
  while (true) {
    FileServer server(unit_, tools_.headers);
    server.set_head(unit_.toolkit_head());
    Nvrtc::Headers headers;
    for (const auto& [name, file] : standard_headers()) headers.emplace_back(name, file->text());
    for (const std::string& in_tree : paths) {
      const std::string path = compiler_path(in_tree);
      headers.emplace_back(path, server.answer(path).back());
    }
    const protocol::Request request = request_for(unit_.toolkit_head(), search_options);
    protocol::Result result = nvrtc.compile(request, headers);
    const CompilerLog log = read_log(result);
    if (!learn_from(log)) return artifact_from(std::move(result), log, nvrtc.description().version, request.options);
  }
}

std::string Compilation::advice_for(const std::string& log) const {
  const auto has = [&](std::string_view words) { return log.find(words) != std::string::npos; };
  if (has("__nv_name_map")) {
    const Program& program = recipe_.program;
    const std::string subject = program.names.empty()
                                    ? fmt::format("the entry '{}' names one __global__ function", program.entry)
                                    : fmt::format("each of {} names one __global__ function or variable",
                                                  trim(program.entry + " " + join(program.names, ", ")));
    return fmt::format("\nCheck that {} of the source. {}", subject, list_kernels_of(*program.sources));
  }
  if (!has("open source file")) return "";
  if (has(fmt::format("open source file \"{}\"", kGemmHeader).c_str())) {
    return "\nOnly a template whose manifest has the field gemm can include that header; add the field.";
  }
  std::string advice;
  const auto lacks = [&](const char* name) { return !tools_.headers.read(name); };
  if (lacks("cuda_fp16.h") || lacks("crt/host_defines.h") || lacks("cuda/std/cstdint")) {
    advice = fmt::format(
        "\nNot all CUDA headers were found beside NVRTC. If that file is one, install the toolkit, or run `{}` where "
        "NVRTC's wheel is.",
        tools_.toolkit.headers_advice());
  }
  for (const std::string& folder : recipe_.program.sources->absent_folders) {
    advice += fmt::format("\nThe include folder '{}' does not exist; check its path.", folder);
  }
  if (const auto& tree = recipe_.program.sources->tree; tree && tree->is_recorded()) {
    advice +=
        "\nIf that file is yours, the record lacks it: only a compile shows which file a computed include reads. "
        "Record a "
        "run that includes it, or replay from the sources themselves.";
  }
  return advice;
}

Artifact Compilation::artifact_from(protocol::Result result, const CompilerLog& log, int version,
                                    const Strings& options) const {
  const bool has_entry = !recipe_.program.entry.empty();
  std::string failure;
  if (result.status != NVRTC_SUCCESS) {
    failure = log.messages + advice_for(log.messages);
  } else if (result.code.empty()) {
    failure = "NVRTC made no code; remove options such as -fsyntax-only that keep it from doing so.";
  } else if (has_entry && (is_cubin(result.code) || recipe_.arch.is_ptx) &&
             !defines_kernel(result.code, result.lowered_names.front())) {
    failure = fmt::format("The entry '{}' is not a __global__ function that this source defines. {}",
                          recipe_.program.entry, list_kernels_of(*recipe_.program.sources));
  }
  if (result.status != NVRTC_SUCCESS || !failure.empty()) {
    throw CompileError(fmt::format("compiling {} for {} failed:\n{}", recipe_.label.name, recipe_.arch.name(), failure),
                       failure, recipe_.shown_source(), options);
  }
  if (!log.messages.empty() && std::ranges::none_of(recipe_.program.options, silences_warnings)) {
    tools_.log.info("compiling {}:\n{}", recipe_.label.name, log.messages);
  }
  if (!has_entry) result.lowered_names.insert(result.lowered_names.begin(), "-");
  result.lowered_names.resize(1 + recipe_.program.names.size());
  return {
      recipe_.id,     {}, version, recipe_.arch, join(result.lowered_names, ","), std::move(result.code), log.registers,
      log.spill_bytes};
}

}  // namespace warpkiln::detail
