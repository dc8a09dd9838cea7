#include "deploy/workload.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "engine/engine.hpp"
#include "network/bundled_network.hpp"
#include "network/calls.hpp"
#include "record/record_format.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::int64_t kWorkloadFormat = 1;

Params read_param_lists(const JsonField& entry, const Definition& definition) {
  Params params;
  for (const JsonField& field : entry.members_of("params")) {
    if (!is_text_param(definition, field.key())) {
      params.emplace(field.key(), field.is_array() ? join(field.texts(), ",") : field.text());
      continue;
    }
    if (field.is_array()) field.reject("a text takes no list; give each value an entry of its own");
    params.emplace(field.key(), field.is_object() ? field.spelling() : field.text());
  }
  // A workload computes no results, so the format has a convention where a call must name one.
  const auto* op = dynamic_cast<const OpDefinition*>(&definition);
  if (op != nullptr && find_named(op->schema().statics, "signs") != nullptr) params.emplace("signs", "e3nn_0_5");
  return params;
}

/// Keeps one copy of each template and each set of sources, however many entries name it.
class WorkloadFiles {
 public:
  WorkloadFiles(Registry& registry, fs::path base) : registry_(registry), base_(std::move(base)) {}

  const fs::path& base() const { return base_; }

  std::shared_ptr<const Definition> load_template(const std::string& folder) {
    auto loaded = registry_.load(base_ / folder);  // Each time, since the last one loaded has the name.
    return templates_.emplace(key_of(loaded->kernel().hash, loaded->kernel().program), loaded).first->second;
  }

  Program read_program(const Source& source) {
    Program program = Program::read(source, registry_.files());
    program.sources = sources_.emplace(key_of(program.sources->digest, program), program.sources).first->second;
    return program;
  }

 private:
  static Digest key_of(const Digest& digest, const Program& program) {
    return Hasher().add(digest).add(program.origin()).finish();
  }

  Registry& registry_;
  fs::path base_;
  std::map<Digest, std::shared_ptr<const Definition>> templates_;
  std::map<Digest, std::shared_ptr<const SourceSet>> sources_;
};

/// A source to link may be given as its path alone.
Source read_source(const JsonField& entry, const fs::path& base) {
  if (!entry.is_object()) return {.file = base / entry.text()};
  entry.allow_only({"source", "entry", "defines", "include_dirs", "options", "arch_specific", "family_specific",
                    "names", "link", "name", "description"});
  Source source{
      .file = base / entry.at("source").text(), .entry = entry.text_or("entry", ""), .name = entry.text_or("name", "")};
  for (const JsonField& define : entry.members_of("defines")) source.defines[define.key()] = define.text();
  for (const JsonField& folder : entry.items_of("include_dirs")) source.include_dirs.push_back(base / folder.text());
  for (const JsonField& option : entry.items_of("options")) source.options.push_back(option.text());
  for (const JsonField& name : entry.items_of("names")) source.names.push_back(name.text());
  for (const JsonField& other : entry.items_of("link")) source.link.push_back(read_source(other, base));
  if (const auto specific = entry.find("arch_specific")) source.arch_specific = specific->flag();
  if (const auto specific = entry.find("family_specific")) source.family_specific = specific->flag();
  return source;
}

Requests read_entry(Registry& registry, const JsonField& entry, WorkloadFiles& files) {
  if (entry.find("source")) {
    const Source source = read_source(entry, files.base());
    return {Request{.program = within(entry.place(), [&] { return files.read_program(source); })}};
  }
  entry.allow_only({"name", "template", "source", "params", "description"});
  const bool in_folder = entry.find("template").has_value();
  if (in_folder == entry.find("name").has_value()) {
    entry.reject("give one of 'name' (an op or template), 'template' (a folder) and 'source' (a .cu file)");
  }
  const std::string what = entry.at(in_folder ? "template" : "name").text();
  const auto definition =
      within(entry.place(), [&] { return in_folder ? files.load_template(what) : registry.find(what); });
  const Params params = read_param_lists(entry, *definition);
  return within(entry.place(),
                [&] { return expand_requests(definition, with_text_files(*definition, params, files.base())); });
}

Requests read_workload(Registry& registry, const JsonField& root, const fs::path& file) {
  root.format(kWorkloadFormat);
  root.allow_only({"format", "description", "problems"});
  Requests requests;
  std::size_t text_bytes = 0;
  WorkloadFiles files(registry, file.parent_path());
  for (const JsonField& entry : root.at("problems").items()) {
    Requests more = read_entry(registry, entry, files);
    if (requests.size() + more.size() > limits::kWorkloadRequests) {
      entry.reject(fmt::format("the file is past the limit of {} problems; split it", limits::kWorkloadRequests));
    }
    for (const Request& request : more) within(entry.place(), [&] { count_text_bytes(request, text_bytes); });
    std::move(more.begin(), more.end(), std::back_inserter(requests));
  }
  return requests;
}

}  // namespace

Requests read_requests(Engine& engine, const fs::path& file) {
  const std::string text = read_text(file, limits::kRecordBytes);
  if (is_record(text)) return parse_record(text, file.string(), engine.registry(), engine.log());
  const JsonField root = JsonField::parse(text, file.string());
  if (!is_network(root)) return read_workload(engine.registry(), root, file);
  return network_requests(engine, NetworkSpec::parse(root, file), file);
}

Requests network_requests(Engine& engine, const NetworkSpec& spec, const fs::path& file) {
  // With fusion off a network needs other kernels, which a record of such a run gives.
  Requests requests = requests_of(network::LoweredNetwork(engine.shared_from_this(), spec, {}));
  if (!requests.empty()) requests.front().network = network_for_bundle(engine, spec, file);
  return requests;
}

void load_templates(Engine& engine, const fs::path& folder) {
  if (!is_folder(folder) || is_file(folder / "kernel.json")) {
    engine.registry().load(folder);
    return;
  }
  std::set<fs::path> manifests;
  for (const auto& entry : fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    if (entry.path().filename() == "kernel.json") manifests.insert(entry.path());
  }
  if (manifests.empty()) reject("there is no kernel.json in or below '{}'; name a template's folder", folder.string());
  std::map<std::string, fs::path> places;
  for (const fs::path& manifest : manifests) {
    const auto [place, is_new] = places.emplace(engine.registry().load(manifest)->name(), manifest);
    if (is_new) continue;
    reject("'{}' and '{}' are both called {}; name the folder of one", place->second.string(), manifest.string(),
           place->first);
  }
}

}  // namespace warpkiln::detail
