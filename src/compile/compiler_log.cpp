#include "compile/compiler_log.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/text.hpp"
#include "compile/compiler_paths.hpp"
#include "recipe/directives.hpp"

namespace warpkiln::detail {
namespace {

/// The number just before `words` in `text`, or 0.
int number_before(std::string_view text, std::string_view words) {
  const std::size_t end = text.find(words);
  if (end == std::string_view::npos) return 0;
  std::size_t begin = end;
  while (begin > 0 && is_digit(text[begin - 1])) --begin;
  int number = 0;
  std::from_chars(text.data() + begin, text.data() + end, number);
  return number;
}

bool is_for_people(const std::string& line) {
  const bool is_statistic = (line.starts_with("ptxas info") && line.find("Performance Loss") == std::string::npos) ||
                            line.starts_with("info    :") || line.find("bytes stack frame") != std::string::npos;
  // The count of errors names the generated program, which means nothing to the user.
  const bool is_summary =
      line.find("detected in the compilation of") != std::string::npos || line == "Compilation terminated.";
  return !is_statistic && !is_summary && !line.starts_with("Remark: The warnings can be suppressed");
}

}  // namespace

CompilerLog::CompilerLog(const std::string& log, const std::string& lowered_name) {
  constexpr std::string_view kUndefined = "zero used for undefined preprocessing identifier \"";
  std::istringstream lines(log);
  bool is_in_report = false;
  for (std::string line; std::getline(lines, line);) {
    const std::size_t report = line.find(kUndefined);
    const bool is_report = report != std::string::npos && line.find(": error") > report;
    if (is_report) undefined_names.emplace(leading_word(std::string_view(line).substr(report + kUndefined.size())));
    is_in_report = is_report || (is_in_report && (line.empty() || line.starts_with("  ")));
    if (!is_in_report && is_for_people(line) && !(line.empty() && messages.ends_with("\n\n"))) {
      messages += with_users_paths(std::move(line)) + "\n";
    }
  }
  messages = std::string(trim(messages));

  // The assembler and the linker word it differently.
  const std::size_t section = std::min(log.find(fmt::format("entry function '{}'", lowered_name)),
                                       log.find(fmt::format("properties for '{}'", lowered_name)));
  if (section == std::string::npos) return;
  const std::string_view statistics = std::string_view(log).substr(section);
  registers = number_before(statistics, " registers");
  // An array that never reached registers costs as much as a spill, but ptxas counts it only in the frame.
  spill_bytes =
      std::max(number_before(statistics, " bytes spill stores"), number_before(statistics, " bytes stack frame"));
}

}  // namespace warpkiln::detail
