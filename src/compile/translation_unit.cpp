#include "compile/translation_unit.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "compile/compiler_paths.hpp"
#include "cuda/symbols.hpp"

namespace warpkiln::detail {
namespace {

std::string include_line(std::string_view path) { return fmt::format("#include \"{}\"\n", compiler_path(path)); }

/// The directive that opens an include guard round the whole of `text`, if it has one.
const Directive* include_guard(std::string_view text, const std::vector<Directive>& directives) {
  if (directives.empty() || !directives.front().before_code || nesting_change(directives.front()) != 1) return nullptr;
  int depth = 0;
  for (const Directive& directive : directives) {
    depth += nesting_change(directive);
    if (depth == 1 && directive.name.starts_with("el")) return nullptr;
    if (depth == 0 && &directive != &directives.back()) return nullptr;
  }
  const auto after = scan_directives(std::string(text.substr(directives.back().end)) + "\n#");
  return !after.empty() && after.front().before_code ? &directives.front() : nullptr;
}

/// In a flat set an include gives a file's exact name, which must not be looked for beside the includer.
std::optional<std::string> name_exactly(const Directive& directive, const SourceSet& sources) {
  std::string body = directive.body;
  const auto headers = header_names(directive);
  for (auto header = headers.rbegin(); header != headers.rend(); ++header) {
    if (!*header || sources.find((*header)->name) == nullptr) continue;
    const auto& [name, angled, begin, end] = **header;
    body.replace(begin, end - begin,
                 fmt::format("\"{}\"", compiler_path(fmt::format("{}/{}", SourceLayout::kSourceRoot, name))));
  }
  if (body == directive.body) return std::nullopt;
  return fmt::format("#{} {}", directive.name, body);
}

MacroUses uses_in(std::string_view text, const Strings& names) {
  MacroUses uses;
  if (std::ranges::none_of(names, [&](const std::string& name) { return mentions(text, name); })) return uses;
  for (const Directive& directive : scan_directives(text)) note_macro_uses(directive, uses);
  std::erase_if(uses, [&](const auto& use) { return std::ranges::count(names, use.first) == 0; });
  return uses;
}

}  // namespace

TranslationUnit::TranslationUnit(const Recipe& recipe, const fs::path& source_copies)
    : recipe_(recipe),
      declarations_(recipe.declarations()),
      main_directives_(scan_directives(recipe.program.sources->main().text())),
      uses_(recipe.constant_uses()) {
  for (const auto& [macro, value] : recipe.program.defines) {
    if (configures_toolkit(macro)) early_.emplace(leading_word(macro));
  }
  update_macros();
  if (recipe.program.has_option("generate-line-info") || recipe.program.has_option("device-debug")) {
    line_table_paths_.emplace(*recipe.program.sources, source_copies);
  }
}

/// All the kernels of one generator have one entry, which a profile could not tell apart.
std::string TranslationUnit::entry_in_code() const {
  std::string entry = recipe_.program.entry;
  for (const auto& [name, constant] : recipe_.constants) {
    if (constant.kind == ParamSpec::Kind::text) return entry + "_" + Digest::of(constant.value).hex().substr(0, 8);
  }
  return entry;
}

bool TranslationUnit::hides_parameter_types() const {
  const auto has_c_linkage = [](const SourceFile& file) {
    return !file.is_withheld() && file.text().find("extern \"C\"") != std::string_view::npos;
  };
  return recipe_.has_users_manifest && is_identifier(recipe_.program.entry) &&
         std::ranges::any_of(recipe_.program.sources->files, has_c_linkage);
}

Strings TranslationUnit::name_expressions() const {
  Strings names;
  if (!recipe_.program.entry.empty()) names.push_back(entry_in_code());
  for (const std::string& name : recipe_.program.names) names.push_back(name.starts_with('&') ? name : "&" + name);
  if (hides_parameter_types()) names.push_back(fmt::format("&{}<decltype({})>", kSignatureVariable, names.front()));
  return names;
}

bool TranslationUnit::update_macros() {
  Defines macros = recipe_.program.defines;
  for (const auto& [name, use] : uses_) {
    if (declared(name)->needs_macro(use)) macros[name] = declared(name)->macro_value();
  }
  return std::exchange(macros_, macros) != macros;
}

Strings TranslationUnit::late_macros() const {
  Strings names;
  for (const auto& [macro, value] : macros_) {
    if (std::string name(leading_word(macro)); !early_.contains(name)) names.push_back(std::move(name));
  }
  return names;
}

Strings TranslationUnit::watched_names() const {
  Strings names = late_macros();
  for (const Declaration& declaration : declarations_) {
    const std::string& name = declaration.name;
    if (configures_toolkit(name) && !macros_.contains(name) && !early_.contains(name)) names.push_back(name);
  }
  return names;
}

std::string TranslationUnit::define_macros(const std::function<bool(const std::string&)>& is_wanted) const {
  std::string text;
  for (const auto& [macro, value] : macros_) {
    if (is_wanted(std::string(leading_word(macro)))) text += fmt::format("#define {} {}\n", macro, value);
  }
  return text;
}

std::string TranslationUnit::part_of_main(std::size_t first_directive, std::size_t end_directive) const {
  const SourceFile& main = recipe_.program.sources->main();
  const auto offset = [&](std::size_t count) { return count == 0 ? 0 : main_directives_.at(count - 1).end; };
  const std::size_t begin = offset(first_directive);
  const std::size_t end = end_directive > main_directives_.size() ? main.text().size() : offset(end_directive);
  std::string part(static_cast<std::size_t>(std::ranges::count(main.text().substr(0, begin), '\n')), '\n');
  return present(main.name, part.append(main.text().substr(begin, end - begin))) + "\n";
}

std::string TranslationUnit::opening_lines(std::size_t first_directive, std::size_t end_directive) const {
  std::string text;
  for (std::size_t index = first_directive; index < end_directive; ++index) {
    text += fmt::format("#{} {}\n", main_directives_.at(index).name, main_directives_.at(index).body);
  }
  return text;
}

std::string TranslationUnit::head_text(const Head& head) const {
  const std::size_t toolkit_opening = toolkit_head().opening;
  std::string text = define_macros([&](const std::string& name) { return early_.contains(name); });
  const auto lines = [&](std::size_t first, std::size_t end) {
    return head.is_shared ? present("opening includes", opening_lines(first, end)) : part_of_main(first, end);
  };
  text += lines(0, toolkit_opening);
  if (head.opening == toolkit_opening) return text;
  text += recipe_.half_types();
  text += define_macros([&](const std::string& name) { return head.macros.contains(name) && !early_.contains(name); });
  return text + lines(toolkit_opening, head.opening);
}

std::string TranslationUnit::head_outline(std::size_t opening) const {
  std::string text = opening == toolkit_head().opening ? "" : recipe_.half_types();
  for (const auto& [macro, value] : recipe_.program.defines) {
    if (configures_toolkit(macro)) text += fmt::format("#define {} {}\n", macro, value);
  }
  return text + opening_lines(0, opening);
}

std::string TranslationUnit::main_text(const Head& head) const { return part_of_main(head.opening, std::string::npos); }

std::string TranslationUnit::program_text(const Head& head) const {
  const SourceSet& sources = *recipe_.program.sources;
  std::string text = include_line(kHeadPath);
  text += fmt::format("namespace warpkiln {{}}\n#if __has_include(\"{}\")\n#endif\n", compiler_path(kEndOfHeadPath));
  if (head.opening == toolkit_head().opening) text += recipe_.half_types();
  const auto is_defined = [&](const std::string& name) { return early_.contains(name) || head.macros.contains(name); };
  text += define_macros([&](const std::string& name) { return !is_defined(name) && declared(name) == nullptr; });
  for (const Declaration& declaration : declarations_) {
    const auto macro = macros_.find(declaration.name);
    const bool was_defined = macro != macros_.end() && is_defined(declaration.name);
    if (was_defined) text += fmt::format("#pragma push_macro(\"{0}\")\n#undef {0}\n", declaration.name);
    text += declaration.text();
    if (was_defined) text += fmt::format("#pragma pop_macro(\"{}\")\n", declaration.name);
    if (macro != macros_.end() && !was_defined) text += fmt::format("#define {} {}\n", macro->first, macro->second);
  }
  for (const std::string& name : sources.tree ? sources.layout.pre_includes : sources.pre_includes) {
    const bool is_path = sources.tree && name.starts_with(SourceLayout::kPreIncludeRoot);
    const std::string beside = SourceTree::path_in(SourceLayout::kSourceRoot, name);
    // A bare name is looked for as the main file would look for it.
    text += fmt::format("#if __has_include(\"{0}\")\n#include \"{0}\"\n#else\n#include \"{1}\"\n#endif\n",
                        compiler_path(is_path ? name : beside), name);
  }
  if (const std::string entry = entry_in_code(); entry != recipe_.program.entry) {
    text += fmt::format("#define {} {}\n", recipe_.program.entry, entry);
  }
  if (hides_parameter_types()) text += fmt::format("template <class> __device__ char {};\n", kSignatureVariable);
  return text + include_line(kMainPath);
}

/// The compiler refuses the definition only if it comes to it.
std::optional<std::string> TranslationUnit::guard_constant(const Directive& directive,
                                                           const std::vector<Directive>& all, bool is_main) const {
  const std::string_view name = leading_word(directive.body);
  const Declaration* constant = directive.name == "define" ? declared(name) : nullptr;
  if (constant == nullptr || constant->kind == Declaration::Kind::comment) return std::nullopt;
  const auto use = uses_.find(name);
  const bool is_asked_about = use != uses_.end() && (use->second.presence_tests > 0 || use->second.is_in_condition);
  const bool must_stay_undefined = is_asked_about && !macros_.contains(constant->name);
  if (constant->agrees_with(trim(std::string_view(directive.body).substr(name.size()))) && !must_stay_undefined) {
    return std::nullopt;
  }
  const bool is_headers_own =
      !is_main && !is_asked_about && std::any_of(&directive, all.data() + all.size(), [&](const auto& later) {
        return later.name == "undef" && later.body == name;
      });
  if (is_headers_own) return std::nullopt;
  return fmt::format(
      "#error this defines {0}, which the manifest sets to {1}. Remove the line, or guard it with #ifndef {0}{2}", name,
      constant->value, constant->kind == Declaration::Kind::flag ? " and test it only with #if" : "");
}

std::string TranslationUnit::present(std::string_view name, std::string_view text) const {
  const SourceSet& sources = *recipe_.program.sources;
  const std::vector<Directive> directives = scan_directives(text);
  // `#line` keeps paths out of messages and `__FILE__`. Ahead of an include guard, it would hide that guard from NVRTC.
  const std::string_view whole = name == sources.main().name ? sources.main().text() : text;
  const std::string shown = line_table_paths_ ? line_table_paths_->path_of(name, whole) : std::string(name);
  const Directive* guard = include_guard(text, directives);
  const auto line_of = [&](std::size_t offset) { return 1 + std::ranges::count(text.substr(0, offset), '\n'); };
  const std::string edited = replace_directives(text, directives, [&](const Directive& directive) {
    auto line = guard_constant(directive, directives, name == sources.main().name);
    if (!line && !sources.tree) line = name_exactly(directive, sources);
    if (&directive != guard) return line;
    return std::optional(fmt::format("{}\n#line {} \"{}\"",
                                     line.value_or(fmt::format("#{} {}", guard->name, guard->body)),
                                     line_of(guard->begin) + 1, shown));
  });
  return guard != nullptr ? edited : fmt::format("#line 1 \"{}\"\n{}", shown, edited);
}

bool TranslationUnit::misses_any(const std::set<std::string>& names) const {
  return std::ranges::any_of(names, [&](const std::string& name) {
    const Declaration* constant = declared(name);
    return macros_.contains(name) || (constant != nullptr && constant->value != "false" && constant->value != "0");
  });
}

bool TranslationUnit::learn_from_toolkit_file(std::string_view text) {
  const bool has_includes_ahead = toolkit_head().opening > 0 || !recipe_.half_headers().empty();
  bool has_changed = false;
  for (const auto& [name, use] : uses_in(text, watched_names())) {
    const bool is_constant = declared(name) != nullptr;
    if ((!use.is_in_condition && use.presence_tests == 0) || (is_constant && !configures_toolkit(name))) continue;
    if (is_constant) {
      uses_[name].presence_tests += use.presence_tests;
      uses_[name].is_in_condition = uses_[name].is_in_condition || use.is_in_condition;
      has_changed = update_macros() || has_changed;
    }
    if (has_includes_ahead) has_changed = early_.insert(name).second || has_changed;
  }
  return has_changed;
}

bool TranslationUnit::learn_from_unlisted_file(std::string_view text) {
  for (const auto& [name, use] : uses_in(text, names_of(declarations_))) {
    MacroUse& known = uses_[name];
    known.is_in_condition = known.is_in_condition || use.is_in_condition;
    known.presence_tests += use.presence_tests;
    known.definitions += use.definitions;
  }
  return update_macros();
}

bool TranslationUnit::learn_of_undefined(const std::string& name) {
  const Declaration* constant = declared(name);
  if (constant == nullptr || constant->value == "0" || constant->value == "false") return false;
  uses_[name].is_in_condition = uses_[name].is_value_tested = true;
  if (update_macros()) return true;
  if (configures_toolkit(name) && early_.insert(name).second) return true;
  reject("an #if reads the constant {0} as 0, since the source has an #undef of it; remove that", name);
}

}  // namespace warpkiln::detail
