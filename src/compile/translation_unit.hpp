#pragma once

#include <set>
#include <string>
#include <vector>

#include "compile/line_table_paths.hpp"
#include "recipe/recipe.hpp"

namespace warpkiln::detail {

/// The text that NVRTC is given for a recipe: the macros, the constants and the main file, in this order.
///
///     macros that configure the toolkit
///     the toolkit includes that open the main file
///     the 16-bit types, the other macros, the constants, the pre-includes
///     the rest of the main file
///
/// The first two parts are the *head*, which can be precompiled. A head may also take in the user's own includes that
/// follow, with the macros that those mention. Which names must be macros, and which must come first, is learnt from
/// the compile itself, which is then run again.
class TranslationUnit {
 public:
  // Paths in the tree that are no file of the user's.
  static constexpr std::string_view kHeadPath = "source/@head";
  static constexpr std::string_view kEndOfHeadPath = "source/@end of head";
  static constexpr std::string_view kMainPath = "source/@main";

  struct Head {
    std::size_t opening = 0;         // The main file's first directives that it holds.
    std::set<std::string> macros{};  // Those that its user's includes mention.
    bool is_shared =
        false;  // It leaves out the main file's name, comments and line numbers, so that other files can use it.
  };

  /// With line information, the sources that are not on disk are copied into `source_copies`.
  explicit TranslationUnit(const Recipe& recipe, const fs::path& source_copies = {});

  const Recipe& recipe() const { return recipe_; }
  bool has_line_table() const { return line_table_paths_.has_value(); }
  Head toolkit_head() const { return {recipe_.program.sources->leading_toolkit_includes.size()}; }
  /// The names of the macros that follow the toolkit's includes.
  Strings late_macros() const;
  /// Those, and the constants that a toolkit header may ask about.
  Strings watched_names() const;

  /// For NVRTC: the entry if there is one, the program's names, and then what Warpkiln adds.
  Strings name_expressions() const;
  std::string program_text(const Head& head) const;
  std::string head_text(const Head& head) const;
  /// The same for heads that read the same files, whatever the main file is called and whatever else it holds.
  std::string head_outline(std::size_t opening) const;
  std::string main_text(const Head& head) const;
  /// One of the user's files as the compiler is to read it.
  std::string present(std::string_view name, std::string_view text) const;

  /// One of `names`, which an `#if` found undefined, is a macro or a constant.
  bool misses_any(const std::set<std::string>& names) const;

  /// These return true if the text has changed.
  bool learn_from_toolkit_file(std::string_view text);
  bool learn_from_unlisted_file(std::string_view text);
  /// An `#if` has read `name` as 0. Throws if it is a constant that the source keeps the preprocessor from seeing.
  bool learn_of_undefined(const std::string& name);

 private:
  const Declaration* declared(std::string_view name) const { return find_named(declarations_, name); }
  bool update_macros();
  std::string entry_in_code() const;
  bool hides_parameter_types() const;
  std::string define_macros(const std::function<bool(const std::string& name)>& is_wanted) const;
  std::string opening_lines(std::size_t first_directive, std::size_t end_directive) const;
  std::string part_of_main(std::size_t first_directive, std::size_t end_directive) const;
  std::optional<std::string> guard_constant(const Directive& directive, const std::vector<Directive>& all,
                                            bool is_main) const;

  const Recipe& recipe_;
  const std::vector<Declaration> declarations_;
  const std::vector<Directive> main_directives_;
  MacroUses uses_;
  Defines macros_;
  std::set<std::string> early_;
  std::optional<LineTablePaths> line_table_paths_;
};

}  // namespace warpkiln::detail
