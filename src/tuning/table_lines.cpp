#include "tuning/table_lines.hpp"

#include <array>

#include "base/text.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::string_view kBetweenRecords = "},\n";
constexpr std::string_view kTableEnd = "}\n  ]\n}\n";
constexpr std::array<std::string_view, 8> kBeforeValues{
    R"(    {"statics":")",   R"(","sizes":")",  R"(","config":")", R"(","microseconds":)",
    R"(,"template_hash":")", R"(","driver":")", R"(","nvrtc":")",  R"(","time":")"};

/// Takes the next record's values from `rest`, up to its closing brace.
std::optional<std::array<std::string_view, kBeforeValues.size()>> take_values(std::string_view& rest) {
  std::array<std::string_view, kBeforeValues.size()> values;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::string_view before = kBeforeValues[index];
    if (!rest.starts_with(before)) return std::nullopt;
    rest.remove_prefix(before.size());
    values[index] = rest.substr(0, rest.find(before.ends_with('"') ? '"' : ','));
    rest.remove_prefix(values[index].size());
  }
  if (!rest.starts_with('"')) return std::nullopt;
  rest.remove_prefix(1);
  return values;
}

Params params_of(std::string_view words) {
  Params params;
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(' '));
    const std::size_t equals = word.find('=');
    params.emplace_hint(params.end(), word.substr(0, equals), word.substr(equals + 1));
    words.remove_prefix(std::min(word.size() + 1, words.size()));
  }
  return params;
}

}  // namespace

std::optional<TuningRecords> read_table_lines(std::string_view text, const std::string& origin) {
  const std::size_t first_record = text.find(kBeforeValues[0]);
  if (first_record == std::string_view::npos || text.find('\\') != std::string_view::npos) return std::nullopt;
  std::string_view rest = text.substr(first_record);
  if (!take_values(rest) || !text.ends_with(kTableEnd)) return std::nullopt;

  // The head and the first record give what all records share.
  TuningRecords records = parse_table(std::string(text.substr(0, text.size() - rest.size())).append(kTableEnd), origin);
  while (rest.starts_with(kBetweenRecords)) {
    rest.remove_prefix(kBetweenRecords.size());
    const auto values = take_values(rest);
    if (!values) return std::nullopt;
    const auto& [statics, sizes, config, microseconds, template_hash, driver, nvrtc, time] = *values;
    const TuningRecord& first = records.front();
    records.push_back({first.kernel, first.gpu, first.sm, params_of(statics), params_of(sizes), params_of(config),
                       parse_real(microseconds).value_or(0), std::string(template_hash), std::string(driver),
                       std::string(nvrtc), std::string(time)});
  }
  if (rest != kTableEnd) return std::nullopt;
  return records;
}

}  // namespace warpkiln::detail
