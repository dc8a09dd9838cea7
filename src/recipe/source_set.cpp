#include "recipe/source_set.hpp"

#include <algorithm>

#include "base/embedded.hpp"
#include "base/fail.hpp"
#include "polynomial/generator/source.hpp"

namespace warpkiln::detail {
namespace {

void note_identifiers(std::string_view text, std::set<std::string>& names) {
  for (const auto* begin = text.begin(); (begin = std::find_if(begin, text.end(), is_word)) != text.end();) {
    const auto* end = std::find_if_not(begin, text.end(), is_word);
    names.emplace(begin, end);
    begin = end;
  }
}

/// A condition also tests every name in the macros that it uses.
void follow_macros(std::set<std::string>& tested, std::multimap<std::string, std::string> macros) {
  for (std::set<std::string> pending = tested; !pending.empty();) {
    const std::string name = std::move(pending.extract(pending.begin()).value());
    const auto [first, last] = macros.equal_range(name);
    for (auto macro = first; macro != last; ++macro) note_identifiers(macro->second, pending);
    macros.erase(first, last);
    tested.insert(name);
  }
}

Digest digest_of(const SourceSet& sources) {
  Hasher hasher;
  hasher.add(sources.files.size());
  for (const SourceFile& file : sources.files) hasher.add(file.name).add(file.digest);
  for (const std::string& name : sources.pre_includes) hasher.add(name);
  return hasher.finish();
}

}  // namespace

SourceSet gather_sources(const std::string& main, const Strings& pre_includes, const SourceLookup& lookup,
                         SourceLayout layout) {
  SourceSet sources;
  sources.pre_includes = pre_includes;
  std::set<std::string> seen;
  const auto add = [&](const std::string& name) {
    if (!seen.insert(name).second) return;
    if (auto file = lookup(name)) {
      sources.files.push_back(*std::move(file));
    } else {
      sources.toolkit_includes.insert(name);
    }
  };
  add(main);
  if (sources.files.empty()) reject("the source file '{}' is missing", main);
  for (const std::string& name : pre_includes) add(name);

  // Only headers that nothing can configure may move ahead of the constants.
  bool leading = pre_includes.empty();
  std::multimap<std::string, std::string> macros;
  for (std::size_t index = 0; index < sources.files.size(); ++index) {
    for (const Directive& directive : scan_directives(sources.files[index].text, layout)) {
      if (directive.name == "if" || directive.name == "elif") note_identifiers(directive.body, sources.condition_names);
      if (directive.name == "define") {
        const auto name_end = std::find_if_not(directive.body.begin(), directive.body.end(), is_word);
        macros.emplace(std::string(directive.body.begin(), name_end), std::string(name_end, directive.body.end()));
      }
      const auto names = header_names(directive);
      for (const auto& header : names) {
        if (header) add(header->name);
      }
      leading = leading && index == 0 && directive.before_code && directive.name == "include" && names[0] &&
                sources.toolkit_includes.contains(names[0]->name);
      if (leading) sources.leading_toolkit_includes.push_back(names[0]->name);
    }
  }
  follow_macros(sources.condition_names, std::move(macros));
  std::sort(sources.files.begin() + 1, sources.files.end(),
            [](const SourceFile& left, const SourceFile& right) { return left.name < right.name; });
  sources.digest = digest_of(sources);
  return sources;
}

std::shared_ptr<const SourceSet> builtin_sources(const std::string& main) {
  const auto lookup = [](const std::string& name) -> std::optional<SourceFile> {
    if (name == polynomial::kGeneratedHeader) return SourceFile(name, std::string(polynomial::generator_stand_in()));
    const EmbeddedFile* file = find_named(embedded_kernel_templates(), name);
    if (file == nullptr) return std::nullopt;
    return SourceFile(name, std::string(file->text), Digest::from_hex(file->sha256).value());
  };
  return std::make_shared<SourceSet>(gather_sources(main, {}, lookup, SourceLayout::plain));
}

}  // namespace warpkiln::detail
