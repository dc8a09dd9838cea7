#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "runtime/record_format.hpp"
#include "runtime/recorded_program.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::string_view kLineOpening = R"({"format":)";
constexpr std::size_t kMostSourceBytes = std::size_t{1} << 30;  // Over all the distinct sets of files in a record.

std::string read_bytes(const JsonField& field) {
  if (!field.is_object()) return field.text();
  field.allow_only({"hex"});
  const std::string hex = field.at("hex").text();
  std::string bytes;
  for (std::size_t at = 0; at < hex.size(); at += 2) {
    unsigned char byte = 0;
    if (at + 1 == hex.size() || std::from_chars(&hex[at], &hex[at + 2], byte, 16).ptr != &hex[at + 2]) {
      field.reject("expected pairs of hexadecimal digits");
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

/// Only comments, if anything. Files that were joined have a byte-order mark at the start of each.
bool is_blank(std::string_view line) {
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  for (line = trim(line); line.starts_with("/*");) {
    const std::size_t end = line.find("*/", 2);
    if (end == std::string_view::npos) return false;
    line = trim(line.substr(end + 2));
  }
  return line.empty() || line.starts_with("//");
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

JsonField parse_line(std::string_view line, const std::string& origin) {
  JsonField field = JsonField::parse(line, origin);
  field.format(kRecordFormat);
  const Strings kinds{"problem", "source", "template", "text"};
  const JsonField kind = field.at("kind");
  if (std::find(kinds.begin(), kinds.end(), kind.text()) == kinds.end()) {
    kind.reject(unknown_name("kind", kind.text(), kinds));
  }
  return field;
}

/// Takes the lines in any order, so that records may be joined and sorted.
class RecordReader {
 public:
  explicit RecordReader(Registry& registry) : registry_(registry) {}

  void add(const JsonField& line) {
    const std::string kind = line.at("kind").text();
    if (kind == "text") {
      line.allow_only({"format", "kind", "id", "text"});
      SourceFile file("", read_bytes(line.at("text")));
      if (file.digest.hex() != line.at("id").text()) line.reject("the text does not match its id; record it again");
      texts_.emplace(line.at("id").text(), std::move(file));
    } else if (kind == "template") {
      template_lines_.emplace(line.at("id").text(), line);
    } else {
      request_lines_.push_back(line);
    }
  }

  Requests finish(Log& log) {
    Requests requests;
    for (const JsonField& line : request_lines_) {
      try {
        requests.push_back(line.at("kind").text() == "source" ? Request{.program = program(line, {})} : problem(line));
      } catch (const Error& error) {
        // Built-in templates and their tunables change between releases, and an old record must still open.
        if (const auto internal = line.find("internal"); !internal || !internal->flag()) throw;
        log.warn("{}. The line names the internals of another version, and is left out", error.what());
      }
    }
    return requests;
  }

 private:
  template <class Map>
  static const typename Map::mapped_type& referred_to(const Map& lines, const JsonField& id) {
    const auto found = lines.find(id.text());
    if (found == lines.end()) id.reject("the record has no line of this id; keep a record's lines together");
    return found->second;
  }

  /// Lines that list the same files share one copy of them.
  std::shared_ptr<const SourceSet> sources(const JsonField& line) {
    const std::vector<JsonField> listed = line.at("files").items();
    if (listed.empty() || listed.size() > limits::kSourceFiles) {
      line.at("files").reject(fmt::format("must list 1 to {} files", limits::kSourceFiles));
    }
    std::map<std::string, const SourceFile*> files;
    Hasher identity;
    identity.add(listed.size());
    std::size_t bytes = 0;
    for (const JsonField& file : listed) {
      file.allow_only({"name", "text"});
      const std::string name = read_bytes(file.at("name"));
      const SourceFile& text = referred_to(texts_, file.at("text"));
      files[name] = &text;
      identity.add(name).add(text.digest);
      bytes += text.text.size();
    }
    Strings pre_includes;
    for (const JsonField& name : line.items_of("pre_includes"))
      identity.add(pre_includes.emplace_back(read_bytes(name)));
    auto& known = source_sets_[identity.finish()];
    if (known) return known;
    if ((source_bytes_ += bytes) > kMostSourceBytes) {
      line.reject(
          fmt::format("the record's sources are past the limit of {}; split it", format_byte_size(kMostSourceBytes)));
    }
    const auto lookup = [&](const std::string& name) -> std::optional<SourceFile> {
      const auto found = files.find(name);
      if (found == files.end()) return std::nullopt;
      return SourceFile(name, found->second->text, found->second->digest);
    };
    known = std::make_shared<SourceSet>(gather_sources(read_bytes(listed[0].at("name")), pre_includes, lookup));
    within(line.place(), [&] { check_self_contained(*known); });
    return known;
  }

  Program program(const JsonField& line, Strings allowed) {
    allowed.insert(allowed.end(),
                   {"format", "kind", "id", "entry", "files", "pre_includes", "defines", "options", "arch_specific"});
    line.allow_only(allowed);
    Program program{sources(line), line.at("entry").text()};
    for (const JsonField& define : line.members_of("defines")) program.defines[define.key()] = read_bytes(define);
    for (const JsonField& option : line.items_of("options")) program.options.push_back(read_bytes(option));
    if (const auto specific = line.find("arch_specific")) program.arch_specific = specific->flag();
    within(line.place(), [&] { check_recorded_settings(program); });
    return program;
  }

  std::shared_ptr<const Definition> definition(const JsonField& line) {
    const std::string name = line.at("name").text();
    const auto id = line.find("template");
    if (!id) return within(line.place(), [&] { return registry_.builtin(name); });
    if (auto loaded = registry_.loaded(name)) return loaded;
    auto& definition = templates_[id->text()];
    if (!definition) {
      const JsonField& carried = referred_to(template_lines_, *id);
      const std::string& text = referred_to(texts_, carried.at("manifest")).text;
      definition = std::make_shared<TemplateDefinition>(std::make_shared<KernelTemplate>(
          text, Manifest::parse(text, carried.place()), program(carried, {"manifest"}), false));
    }
    return definition;
  }

  Request problem(const JsonField& line) {
    line.allow_only({"format", "kind", "id", "name", "template", "internal", "params", "sizes"});
    Params params;
    for (const char* group : {"params", "sizes"}) {
      for (const JsonField& field : line.members_of(group)) {
        if (!params.emplace(field.key(), field.text()).second) field.reject("is given twice; keep one");
      }
    }
    const auto what = definition(line);
    Request request;
    request.problem = within(line.place(), [&] { return Problem::make(what, params, &request.sizes); });
    return request;
  }

  Registry& registry_;
  std::map<std::string, SourceFile> texts_;
  std::map<Digest, std::shared_ptr<const SourceSet>> source_sets_;
  std::size_t source_bytes_ = 0;
  std::map<std::string, JsonField> template_lines_;
  std::map<std::string, std::shared_ptr<const Definition>> templates_;
  std::vector<JsonField> request_lines_;
};

}  // namespace

std::string read_line_id(std::string_view line, const std::string& origin) {
  return is_blank(line) ? "" : parse_line(line, origin).text_or("id", "");
}

bool is_torn(std::string_view line) {
  line = trim(line);
  if (line.empty() || (!line.starts_with(kLineOpening) && !kLineOpening.starts_with(line))) return false;
  try {
    return Json::parse(line, nullptr, true, true).is_discarded();
  } catch (const Json::parse_error& error) {
    return error.byte > line.size();  // A fault before the end is an editor's, and must be reported.
  } catch (const Json::exception&) {
    return false;
  }
}

bool is_record(std::string_view text) {
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    if (is_blank(line)) continue;
    if (line.find(R"("kind")") != std::string_view::npos) return line.find(R"("problems":)") == std::string_view::npos;
    return line.find(R"("problems")") == std::string_view::npos && trim(text).empty() && is_torn(line);
  }
  return true;
}

Requests parse_record(std::string_view text, const std::string& origin, Registry& registry, Log& log) {
  RecordReader reader(registry);
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (is_blank(line)) continue;
    const std::string place = fmt::format("{}:{}", origin, number);
    if (std::all_of(text.begin(), text.end(), is_space) && is_torn(line)) {
      log.warn("{}: the last line was cut short while it was written, and is left out", place);
    } else {
      reader.add(parse_line(line, place));
    }
  }
  return reader.finish(log);
}

}  // namespace warpkiln::detail
