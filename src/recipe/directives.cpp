#include "recipe/directives.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace warpkiln::detail {
namespace {

/// Walks source text as the preprocessor does, seeing through backslash-newline.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text), position_(past_splices(0)) {}

  std::vector<Directive> scan(SourceLayout layout) {
    std::vector<Directive> directives;
    bool line_is_blank = true;
    bool before_code = true;
    while (!done()) {
      if (is_space(current())) {
        line_is_blank = line_is_blank || current() == '\n';
        advance();
      } else if (skip_comment()) {
        continue;
      } else if (line_is_blank && (current() == '#' || (current() == '%' && next() == ':'))) {
        directives.push_back(directive());
        directives.back().before_code = before_code;
      } else if (layout == SourceLayout::plain) {
        skip_to_line_with_hash();
        before_code = false;
      } else {
        skip_token();
        line_is_blank = before_code = false;
      }
    }
    return directives;
  }

 private:
  std::size_t past_splices(std::size_t position) const {
    while (position + 1 < text_.size() && text_[position] == '\\' && text_[position + 1] == '\n') position += 2;
    return position;
  }
  char at(std::size_t position) const { return position < text_.size() ? text_[position] : '\0'; }
  bool done() const { return position_ >= text_.size(); }
  char current() const { return at(position_); }
  char next() const { return at(past_splices(position_ + 1)); }
  void advance() { position_ = std::min(past_splices(position_ + 1), text_.size()); }

  void skip_to_line_with_hash() {
    do {
      position_ = std::min(text_.find('#', position_ + 1), text_.size());
    } while (!done() && text_[position_ - 1] != '\n');
  }

  bool skip_comment() {
    if (current() != '/' || (next() != '/' && next() != '*')) return false;
    advance();
    if (current() == '/') {
      while (!done() && current() != '\n') advance();
      return true;
    }
    advance();
    while (!done() && (current() != '*' || next() != '/')) advance();
    advance();
    advance();
    return true;
  }

  // An unclosed quote, as in prose under `#if 0`, ends with its line.
  void skip_literal() {
    const char quote = current();
    for (advance(); !done() && current() != '\n' && current() != quote; advance()) {
      if (current() == '\\') advance();
    }
    if (current() == quote) advance();
  }

  void skip_raw_string() {
    constexpr std::size_t kLongestDelimiter = 16;
    const std::string_view opening = text_.substr(position_ + 1, kLongestDelimiter + 1);
    const std::size_t length = opening.find('(');
    if (length == std::string_view::npos) return skip_literal();
    const std::string closing = ")" + std::string(opening.substr(0, length)) + "\"";
    const std::size_t end = text_.find(closing, position_);
    position_ = end == std::string_view::npos ? text_.size() : past_splices(end + closing.size());
  }

  void skip_token() {
    if (current() == '"' || current() == '\'') return skip_literal();
    if (!is_word(current())) return advance();
    const std::size_t begin = position_;
    const bool number = is_digit(current());
    while (is_word(current()) || (number && current() == '\'' && is_word(next()))) advance();
    if (current() != '"') return;
    const std::string_view prefix = text_.substr(begin, position_ - begin);
    if (prefix == "R" || prefix == "LR" || prefix == "uR" || prefix == "UR" || prefix == "u8R") skip_raw_string();
  }

  Directive directive() {
    Directive found;
    found.begin = position_;
    if (current() == '%') advance();
    advance();
    std::string line;
    while (!done() && current() != '\n') {
      std::size_t begin = position_;
      if (skip_comment()) {
        line += ' ';
        continue;
      }
      for (skip_token(); begin < position_; begin = past_splices(begin + 1)) line += text_[begin];
    }
    found.end = position_;
    const std::string_view words = trim(line);
    const auto length = static_cast<std::size_t>(std::find_if_not(words.begin(), words.end(), is_word) - words.begin());
    found.name = words.substr(0, length);
    found.body = trim(words.substr(length));
    return found;
  }

  std::string_view text_;
  std::size_t position_;
};

}  // namespace

std::vector<Directive> scan_directives(std::string_view text, SourceLayout layout) {
  return Scanner(text).scan(layout);
}

std::optional<HeaderName> header_name_at(std::string_view body, std::size_t position) {
  while (position < body.size() && is_space(body[position])) ++position;
  if (position >= body.size() || (body[position] != '"' && body[position] != '<')) return std::nullopt;
  const bool angled = body[position] == '<';
  const std::size_t close = body.find(angled ? '>' : '"', position + 1);
  if (close == std::string_view::npos) return std::nullopt;
  return HeaderName{std::string(body.substr(position + 1, close - position - 1)), angled, position, close + 1};
}

std::vector<std::optional<HeaderName>> header_names(const Directive& directive) {
  if (directive.name == "include") return {header_name_at(directive.body)};
  std::vector<std::optional<HeaderName>> names;
  if (directive.name != "if" && directive.name != "elif" && directive.name != "define") return names;
  constexpr std::string_view kProbe = "__has_include";
  const std::string& body = directive.body;
  for (std::size_t at = body.find(kProbe); at != std::string::npos; at = body.find(kProbe, at + 1)) {
    const std::size_t open = body.find_first_not_of(" \t", at + kProbe.size());
    if (open == std::string::npos || body[open] != '(') continue;
    // What looks like a probe within a name is part of that name.
    if (const auto& name = names.emplace_back(header_name_at(body, open + 1))) at = name->end - 1;
  }
  return names;
}

}  // namespace warpkiln::detail
