#include "subject.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "bindings/builtin_ops.hpp"
#include "deploy/workload.hpp"

namespace warpkiln::cli {
namespace {

using Kind = Option::Kind;

bool names_source(const fs::path& what) {
  return !is_folder(what) &&
         (what.extension() == ".cu" || (is_file(what) && what.has_extension() && what.extension() != ".json"));
}

Program read_program(Invocation& invocation, const std::string& file) {
  if (invocation.has("PARAMS")) reject("plain source takes no key=value parameters; use -D NAME=VALUE");
  Source source{.file = file,
                .entry = invocation.value("--entry").value_or(""),
                .options = invocation.values("--option"),
                .names = invocation.values("--name")};
  for (const std::string& other : invocation.values("--link")) source.link.push_back({.file = other});
  for (const std::string& define : invocation.values("--define")) source.options.push_back("-D" + define);
  for (const std::string& folder : invocation.values("--include-dir")) source.include_dirs.emplace_back(folder);
  for (const std::string& header : invocation.values("--pre-include")) {
    source.options.push_back("--pre-include=" + header);
  }
  for (const std::string& name : split(join(invocation.values("--arch"), ","), ',')) {
    const Arch arch = Arch::parse(name).value_or(Arch());
    source.arch_specific = source.arch_specific || arch.specific;
    source.family_specific = source.family_specific || arch.family;
  }
  return Program::read(source, invocation.engine().registry().files());
}

}  // namespace

std::vector<Option> problem_options() {
  return {{"WHAT", Kind::value, "", "A name from `warpkiln list`, or a template's folder", true},
          {"PARAMS", Kind::values, "KEY=VALUE",
           "Parameters and sizes; `warpkiln list WHAT` shows them; a text may be @FILE"}};
}

std::vector<Option> subject_options() {
  std::vector<Option> options = problem_options();
  options.front().help = "A name from `warpkiln list`, a template's folder, or a .cu file";
  options.insert(
      options.end(),
      {{"--arch", Kind::values, "SM", "GPUs to compile for, such as sm_90 or 80,90; default: the first one here"},
       {"--entry", Kind::value, "NAME",
        "For a .cu file: its kernel, such as axpy or 'reduce<float, 4>'; without it, the whole module"},
       {"--name", Kind::values, "NAME", "For a .cu file: an instance of a kernel or variable template"},
       {"--link", Kind::values, "FILE", "For a .cu file: a source or a library to link"},
       {"-D,--define", Kind::values, "NAME=VALUE", "For a .cu file: a macro"},
       {"-I,--include-dir", Kind::values, "DIR", "For a .cu file: a folder of headers"},
       {"--pre-include", Kind::values, "FILE", "For a .cu file: a header to read first"},
       {"--option", Kind::values, "OPTION", "For a .cu file: an NVRTC option, as --option=--use_fast_math"}});
  return options;
}

std::shared_ptr<const Definition> find_definition(Engine& engine, const std::string& what) {
  // The folder first, so that a built-in which a later release adds cannot take its name.
  if (!is_identifier(what) || is_file(fs::path(what) / "kernel.json")) return engine.registry().load(what);
  return engine.registry().find(what);
}

Problem read_problem(Invocation& invocation, SizeValues& sizes) {
  const auto definition = find_definition(invocation.engine(), invocation.value("WHAT").value());
  return Problem::make(definition, with_text_files(*definition, parse_params(invocation.values("PARAMS")), {}), &sizes);
}

Requests read_named_requests(Engine& engine, const std::string& what, const Strings& words) {
  const Params params = parse_params(words);
  Requests requests;
  if (!is_file(fs::path(what) / "kernel.json")) {
    for (const auto& [name, network] : builtin_model(what, params))
      std::ranges::move(network_requests(engine, network.detail(), name), std::back_inserter(requests));
  }
  if (!requests.empty()) return requests;
  const auto definition = find_definition(engine, what);
  return expand_requests(definition, with_text_files(*definition, params, {}));
}

Subject read_subject(Invocation& invocation) {
  const std::string what = invocation.value("WHAT").value();
  Subject subject;
  if (names_source(what)) {
    subject.program = read_program(invocation, what);
    return subject;
  }
  for (const char* key : {"--entry", "--name", "--link", "--define", "--include-dir", "--pre-include", "--option"}) {
    if (invocation.has(key)) reject("{} is for .cu files; '{}' takes key=value parameters", key, what);
  }
  subject.problem = read_problem(invocation, subject.sizes);
  return subject;
}

std::vector<Target> read_targets(const Invocation& invocation) {
  std::vector<Target> targets;
  for (const std::string& name : split(join(invocation.values("--arch"), ","), ',')) {
    targets.push_back(within("--arch", [&] { return Target::parse(name); }));
  }
  if (!targets.empty()) return targets;
  try {
    return {target_of(Driver::get().devices.front())};
  } catch (const Error& error) {
    reject("name the GPU with --arch, such as --arch sm_90, since {}", error.what());
  }
}

int usual_sm_count(int sm) {
  const std::map<int, int> counts{{0, 40}, {80, 108}, {86, 84}, {89, 128}, {90, 132}, {100, 148}, {120, 170}};
  return std::prev(counts.upper_bound(sm))->second;
}

void add_needed(std::vector<Needed>& needed, Needed kernel) {
  const auto is_same = [&](const Needed& other) { return other.recipe.id == kernel.recipe.id; };
  if (std::ranges::none_of(needed, is_same)) needed.push_back(std::move(kernel));
}

std::vector<Needed> needed_kernels(Engine& engine, const Subject& subject, const std::vector<Target>& targets) {
  std::vector<Needed> needed;
  for (const Target& target : targets) {
    if (subject.program) {
      add_needed(needed, {Recipe::for_target(*subject.program, target), std::nullopt});
      continue;
    }
    Plan plan = typical_plan(subject.problem.value(), subject.sizes, {target, engine.book(), target.is_ptx});
    for (Step& step : plan.steps)
      add_needed(needed, {std::move(step.recipe), std::move(step.choice), std::move(step.signature)});
  }
  return needed;
}

}  // namespace warpkiln::cli
