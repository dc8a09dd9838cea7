#include "network/stacked_names.hpp"

#include "base/fail.hpp"

namespace warpkiln::detail::network {
namespace {

constexpr std::int64_t kMostStacked = 65536;

[[noreturn]] void reject_long_stack(std::string_view pattern) {
  reject("the weight {} stacks more than {} tensors, which is the limit; split it", pattern, kMostStacked);
}

Strings choices_in_braces(std::string_view pattern, std::string_view inside) {
  const std::size_t dots = inside.find("..");
  if (dots == std::string_view::npos) return split(inside, ',');
  const auto first = parse_integer(inside.substr(0, dots));
  const auto last = parse_integer(inside.substr(dots + 2));
  if (!first || !last || *first < 0 || *last < *first)
    reject("the weight {} has the range {{{}}}; write it as {{0..23}}", pattern, inside);
  if (*last - *first >= kMostStacked) reject_long_stack(pattern);
  Strings numbers;
  for (std::int64_t step = 0; step <= *last - *first; ++step) numbers.push_back(std::to_string(*first + step));
  return numbers;
}

}  // namespace

StackedNames::StackedNames(std::string_view pattern) : names{""} {
  std::string_view rest = pattern;
  for (std::size_t open = 0, close = 0; (close = rest.find('}', open = rest.find('{'))) != std::string_view::npos;
       rest.remove_prefix(close + 1)) {
    const Strings choices = choices_in_braces(pattern, rest.substr(open + 1, close - open - 1));
    if (std::ssize(names) * std::ssize(choices) > kMostStacked) reject_long_stack(pattern);
    Strings longer;
    for (const std::string& start : names) {
      for (const std::string& choice : choices)
        longer.push_back(fmt::format("{}{}{}", start, rest.substr(0, open), choice));
    }
    names = std::move(longer);
    shape.push_back(std::ssize(choices));
  }
  for (std::string& name : names) name += rest;
}

}  // namespace warpkiln::detail::network
