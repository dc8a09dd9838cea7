#include "recipe/program.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "recipe/source_reader.hpp"

namespace warpkiln::detail {
namespace {

bool is_entry_name(std::string_view entry) {
  constexpr std::string_view kPunctuation = " :<>,*&-+()[].=!~|^%/?{}";
  for (std::size_t at = 0; at < entry.size(); ++at) {
    const std::size_t closing = entry.find('\'', at + (entry.substr(at).starts_with("'\\") ? 3 : 2));
    const bool opens_literal = entry[at] == '\'' && closing != std::string_view::npos && closing - at < 8;
    if (opens_literal && std::all_of(&entry[at], &entry[closing], [](char c) { return c >= ' '; })) {
      at = closing;
    } else if (!is_word(entry[at]) && entry[at] != '\'' && kPunctuation.find(entry[at]) == std::string_view::npos) {
      return false;
    }
  }
  return !entry.empty();
}

bool is_macro_name(const std::string& name) {
  const std::string_view word = leading_word(name);
  const auto fits_parameters = [](char c) { return is_word(c) || c == ' ' || c == ',' || c == '.'; };
  return is_identifier(word) && (word == name || (name[word.size()] == '(' && name.ends_with(')') &&
                                                  std::all_of(&name[word.size() + 1], &name.back(), fits_parameters)));
}

/// It neither continues its line nor leaves a comment open.
bool stays_on_its_line(const std::string& value) {
  return value.find_first_of(std::string_view("\n\r\0", 3)) == std::string::npos && !trim(value).ends_with('\\') &&
         scan_directives("#define A " + value + "\n#define B").size() == 2;
}

bool is_compiled_code(const Source& source) {
  const Strings extensions{".a", ".o", ".cubin", ".fatbin", ".ltoir", ".ptx"};
  return source.text.empty() && std::ranges::count(extensions, lower_case(source.file.extension().string())) != 0;
}

[[noreturn]] void reject_entry(const std::string& entry) {
  reject("the entry is '{}', but must name a __global__ function, such as axpy or reduce<float, 4>", entry);
}

}  // namespace

Program Program::read(const Source& source, const std::shared_ptr<FileIndex>& index, const fs::path& base) {
  SourceRequest request{source.file, source.text, source.defines, source.include_dirs, {}, {}, source.headers};
  request.add_options(source.options, base);
  Program program{read_sources(request, index), std::string(trim(source.entry)),
                  std::move(request.defines),   std::move(request.options),
                  source.arch_specific,         source.family_specific};
  for (const std::string& name : source.names) program.names.emplace_back(trim(name));
  std::ranges::sort(program.names);
  program.names.erase(std::unique(program.names.begin(), program.names.end()), program.names.end());
  program.given_name = source.name;
  program.add_links(source, index, base);
  program.check();
  return program;
}

void Program::add_links(const Source& source, const std::shared_ptr<FileIndex>& index, const fs::path& base) {
  for (Source other : source.link) {
    if (is_compiled_code(other)) {
      libraries.emplace_back(other.file.filename(), read_file(other.file, limits::kLibraryBytes));
      continue;
    }
    other.include_dirs.insert(other.include_dirs.end(), source.include_dirs.begin(), source.include_dirs.end());
    other.headers.insert(source.headers.begin(), source.headers.end());
    if (!other.entry.empty() || !other.names.empty()) {
      reject("a linked source takes no entry and no names; give them to the source that links it");
    }
    Program part = read(other, index, base);
    std::ranges::move(std::exchange(part.libraries, {}), std::back_inserter(libraries));
    std::ranges::move(std::exchange(part.linked, {}), std::back_inserter(linked));
    linked.push_back(std::move(part));
  }
}

void Program::check() const {
  if (!entry.empty() && !is_entry_name(entry)) reject_entry(entry);
  for (const std::string& each : names) {
    if (!is_entry_name(each)) reject("'{}' names no kernel or variable; write one such as ns::table<float, 4>", each);
  }
  if (linked.size() + libraries.size() > limits::kLinkedInputs) {
    reject("it links more than {} inputs; put them into one static library", limits::kLinkedInputs);
  }
  for (const auto& [macro, value] : defines) {
    if (!is_macro_name(macro)) reject("'{}' cannot be defined: a macro's name must be an identifier", macro);
    if (!stays_on_its_line(value)) {
      reject("the macro {} must be one line with no open comment; put longer text in a header", macro);
    }
  }
}

void Program::require_entry() const {
  if (entry.empty()) reject_entry(entry);
}

std::string Program::name() const {
  if (!given_name.empty()) return given_name;
  return entry.empty() ? fs::path(sources->main().name).stem().string() : entry;
}

bool Program::has_option(std::string_view key) const {
  return std::ranges::any_of(
      options, [&](const std::string& option) { return option_key(option) == key && !option.ends_with("=false"); });
}

bool Program::needs_link() const {
  return !linked.empty() || !libraries.empty() || has_option("relocatable-device-code") || has_option("dlink-time-opt");
}

std::size_t Program::compile_effort() const {
  std::size_t bytes = 0;
  for (const SourceFile& file : sources->files)
    bytes += file.name.starts_with("device/") ? 0 : file.lasting_text.size();
  return bytes;
}

Digest Program::digest() const {
  Hasher hasher;
  hasher.add(sources->digest).add(entry).add(arch_specific ? 1 : 0).add(defines.size());
  for (const auto& [macro, value] : defines) hasher.add(macro).add(value);
  for (const std::string& option : options) hasher.add(option);
  add_later_fields(hasher);
  return hasher.finish();
}

void Program::add_later_fields(Hasher& hasher) const {
  if (family_specific) hasher.add("family");
  for (const std::string& each : names) hasher.add("name").add(each);
  for (const Program& part : linked) hasher.add("linked").add(part.digest());
  for (const SourceFile& library : libraries) hasher.add("library").add(library.digest);
}

Digest Program::origin() const {
  Digest joined = sources->origin;
  for (const Program& part : linked) {
    if (part.sources->origin != Digest()) joined = Hasher().add(joined).add(part.sources->origin).finish();
  }
  return joined;
}

}  // namespace warpkiln::detail
