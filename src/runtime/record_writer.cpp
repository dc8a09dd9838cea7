#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "runtime/record_format.hpp"
#include "runtime/recorded_program.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::size_t kShortIdLength = 16;

/// JSON holds only UTF-8, and source with one Latin-1 comment must still come back byte for byte.
Json write_bytes(const std::string& bytes) {
  Json text = bytes;
  const bool is_utf8 = dump(text) == text.dump(-1, ' ', false, Json::error_handler_t::ignore);
  return is_utf8 ? text : Json{{"hex", to_hex(bytes)}};
}

class LineWriter {
 public:
  void add(std::string_view kind, const std::string& id, const Json& fields) {
    Json line{{"format", kRecordFormat}, {"kind", kind}, {"id", id}};
    line.update(fields);
    lines_.push_back({id, dump(line)});
  }

  std::string add_text(const SourceFile& file) {
    add("text", file.digest.hex(), {{"text", write_bytes(file.text)}});
    return file.digest.hex();
  }

  Json add_program(const Program& program) {
    check_self_contained(*program.sources);
    check_recorded_settings(program);
    Json fields{{"entry", program.entry}, {"files", Json::array()}};
    for (const SourceFile& file : program.sources->files) {
      fields["files"].push_back({{"name", write_bytes(file.name)}, {"text", add_text(file)}});
    }
    for (const std::string& name : program.sources->pre_includes) fields["pre_includes"].push_back(write_bytes(name));
    for (const auto& [name, value] : program.defines) fields["defines"][name] = write_bytes(value);
    for (const std::string& option : program.options) fields["options"].push_back(write_bytes(option));
    if (program.arch_specific) fields["arch_specific"] = true;
    return fields;
  }

  std::string add_template(const KernelTemplate& kernel) {
    const std::string manifest = add_text({"kernel.json", kernel.manifest_text});
    Json fields = add_program(kernel.program);
    fields["manifest"] = manifest;
    add("template", kernel.hash.hex(), fields);
    return kernel.hash.hex();
  }

  std::vector<RecordLine> finish() { return std::move(lines_); }

 private:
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
    hasher.add(program.sources->digest).add(program.entry).add(program.arch_specific ? 1 : 0);
    hasher.add(program.defines.size());
    for (const auto& [name, value] : program.defines) hasher.add(name).add(value);
    for (const std::string& option : program.options) hasher.add(option);
  }
  return hasher.finish().hex().substr(0, kShortIdLength);
}

std::vector<RecordLine> record_lines(const Request& request) {
  LineWriter writer;
  if (!request.problem) {
    writer.add("source", record_id(request), writer.add_program(request.program.value()));
    return writer.finish();
  }
  const Problem& problem = *request.problem;
  Json fields{{"name", problem.definition->name()}};
  if (const auto kernel = users_template(problem)) {
    fields["template"] = writer.add_template(*kernel);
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

}  // namespace warpkiln::detail
