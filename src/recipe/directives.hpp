#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace warpkiln::detail {

/// One preprocessor directive, with continued lines joined and comments blanked.
struct Directive {
  std::size_t begin = 0;  // Its span in the text, less the closing newline.
  std::size_t end = 0;
  std::string name;
  std::string body;
  bool before_code = false;  // Only directives and comments come before it.
};

/// In `plain` text, as in the built-in sources, the directives are just the lines that start with `#`.
enum class SourceLayout { any, plain };

/// Every directive in `text`, whichever branch of a conditional it is in.
std::vector<Directive> scan_directives(std::string_view text, SourceLayout layout = SourceLayout::any);

/// A `"name"` or `<name>` in a directive's body.
struct HeaderName {
  std::string name;
  bool angled = false;
  std::size_t begin = 0;  // Its span in the body, with the delimiters.
  std::size_t end = 0;
};

/// The header name at `position` of `body`, after any spaces.
std::optional<HeaderName> header_name_at(std::string_view body, std::size_t position = 0);
/// What a directive includes or asks about with `__has_include`. An entry is empty where a macro stands for the name.
std::vector<std::optional<HeaderName>> header_names(const Directive& directive);

}  // namespace warpkiln::detail
