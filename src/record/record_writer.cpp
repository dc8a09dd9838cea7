#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "record/record_format.hpp"
#include "record/recorded_program.hpp"
#include "record/recorded_tree.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::size_t kShortIdLength = 16;

/// The flat set of a plain tree, with no text of the files that it only probes unless they decide something.
SourceSet flat_for_record(const Program& program, std::string_view manifest) {
  const SourceSet& sources = *program.sources;
  SourceSet flat = flatten(sources, program.defines, true);
  const auto on_constants = [&](MacroUses uses) {
    std::erase_if(uses, [&](const auto& use) { return manifest.find(use.first) == std::string_view::npos; });
    return pack_macro_uses(uses);
  };
  const bool decides_nothing = flat.digest == sources.digest &&
                               on_constants(flat.macro_uses) == on_constants(sources.macro_uses) &&
                               (manifest.empty() || flat.toolkit_includes.empty() == sources.toolkit_includes.empty());
  return decides_nothing ? flat : flatten(sources, program.defines, false);
}

/// A flat set has no paths at all, but the user's own headers can be precompiled only in a tree.
bool needs_tree_line(const SourceSet& sources) {
  if (!sources.tree) return false;
  if (!sources.is_plain || sources.tree->needs_unlisted_file()) return true;
  constexpr std::size_t kLargeBytes = std::size_t{1} << 20;
  const TreeImage image = sources.tree->image(true);
  return sources.bytes() > kLargeBytes && std::ranges::none_of(image.nodes, &TreeImage::Node::is_withheld) &&
         find_named(image.links, SourceTree::kDiskRoot) == nullptr;
}

class LineWriter {
 public:
  explicit LineWriter(const std::set<std::string>& present) : present_(present) {}

  /// A line has the oldest format that can say it.
  void add(std::string_view kind, const std::string& id, const Json& fields, std::int64_t format = 1) {
    Json line{{"format", format}, {"kind", kind}, {"id", id}};
    line.update(fields);
    lines_.push_back({id, dump(line)});
  }

  std::string add_text(const SourceFile& file) {
    std::string id = file.digest.hex();
    if (!present_.contains(id)) add("text", id, {{"text", write_bytes(file.text())}});
    return id;
  }

  void add_tree(const Program& program) {
    const SourceSet& sources = *program.sources;
    const RecordedTree tree = RecordedTree::of(sources, program.defines);
    const std::string id = Hasher().add(sources.digest).add(tree.digest()).finish().hex();
    if (present_.contains(id)) return;
    Json fields{{"sources", sources.digest.hex()}};
    fields.update(tree.write([&](const FileTextPtr& file) { return add_text({"", file}); }));
    add("tree", id, fields, 2);
  }

  void add_program(std::string_view kind, const std::string& id, const Program& program,
                   std::string_view manifest = {}) {
    const std::string manifest_id = manifest.empty() ? "" : add_text({"kernel.json", std::string(manifest)});
    std::int64_t format = 1;
    Json fields = program_fields(program, manifest, !present_.contains(id), format);
    if (!manifest.empty()) fields["manifest"] = manifest_id;
    if (!present_.contains(id)) add(kind, id, fields, format);
  }

  std::vector<RecordLine> finish() { return std::move(lines_); }

 private:
  /// Trees may have grown even if the line is not new. It raises `format` to what the fields need.
  Json program_fields(const Program& program, std::string_view manifest, bool is_new, std::int64_t& format) {
    checked_options(program);
    Json fields{{"entry", program.entry}};
    if (needs_tree_line(*program.sources)) {
      add_tree(program);
      fields["tree"] = program.sources->digest.hex();
      format = 2;
    } else if (is_new) {
      const SourceSet flat = program.sources->tree ? flat_for_record(program, manifest) : *program.sources;
      check_self_contained(flat);
      for (const SourceFile& file : flat.files) {
        Json& listed = fields["files"].emplace_back(Json{{"name", write_bytes(file.name)}});
        listed[file.is_withheld() ? "probed" : "text"] = file.is_withheld() ? file.digest.hex() : add_text(file);
        if (file.is_withheld()) format = 2;
      }
      for (const std::string& name : flat.pre_includes) fields["pre_includes"].push_back(write_bytes(name));
    }
    write_settings(program, fields);
    for (const Program& part : program.linked) fields["link"].push_back(program_fields(part, {}, is_new, format));
    for (const SourceFile& library : program.libraries) {
      fields["libraries"].push_back({{"name", write_bytes(library.name)}, {"text", add_text(library)}});
    }
    for (const char* key : {"family_specific", "names", "name", "link", "libraries"}) {
      if (fields.contains(key) || program.entry.empty()) format = 2;
    }
    return fields;
  }

  const std::set<std::string>& present_;
  std::vector<RecordLine> lines_;
};

}  // namespace

std::string record_id(const Request& request) {
  Hasher hasher;
  if (request.problem) {
    hasher.add(identity_of(*request.problem));
    const auto& specs = request.problem->definition->schema().sizes;
    for (std::size_t index = 0; index < specs.size(); ++index) hasher.add(specs[index].bucket_of(request.sizes[index]));
  } else {
    const Program& program = request.program.value();
    const Digest digest = program.digest();
    if (program.given_name.empty()) return digest.hex().substr(0, kShortIdLength);
    hasher.add(digest).add(program.given_name);
  }
  return hasher.finish().hex().substr(0, kShortIdLength);
}

std::vector<RecordLine> record_lines(const Request& request, const std::set<std::string>& present) {
  LineWriter writer(present);
  if (!request.problem) {
    writer.add_program("source", record_id(request), request.program.value());
    return writer.finish();
  }
  const Problem& problem = *request.problem;
  Json fields{{"name", problem.definition->name()}};
  if (const auto kernel = users_template(problem)) {
    writer.add_program("template", kernel->hash.hex(), kernel->program, kernel->manifest_text);
    fields["template"] = kernel->hash.hex();
  } else if (!problem.pins.empty() || dynamic_cast<const OpDefinition*>(problem.definition.get()) == nullptr) {
    fields["internal"] = true;
  }
  fields["params"] = to_json(problem.params());
  fields["sizes"] = Json::object();
  const auto& specs = problem.definition->schema().sizes;
  for (std::size_t index = 0; index < specs.size(); ++index) fields["sizes"][specs[index].name] = request.sizes[index];
  writer.add("problem", record_id(request), fields);
  return writer.finish();
}

std::vector<RecordLine> tree_lines(const Program& program, const std::set<std::string>& present) {
  LineWriter writer(present);
  writer.add_tree(program);
  return writer.finish();
}

}  // namespace warpkiln::detail
