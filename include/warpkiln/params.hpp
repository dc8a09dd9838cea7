#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "warpkiln/dtype.hpp"

namespace warpkiln {

/// A parameter: an integer, a flag, a dtype, a named choice or, for an op, a real number. Text such as `"128"` serves
/// for any.
class Value {
 public:
  Value() = default;
  Value(bool flag) : text_(flag ? "true" : "false") {}
  template <std::integral Integer>
  Value(Integer number) : text_(std::to_string(number)) {}
  template <std::floating_point Real>
  Value(Real number) {
    std::array<char, 48> digits{};  // The shortest that read back the same, whatever the locale.
    text_.assign(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
  }
  Value(DType dtype) : text_(name_of(dtype)) {}
  Value(const char* text) : text_(text) {}
  Value(std::string_view text) : text_(text) {}
  Value(std::string text) : text_(std::move(text)) {}

  const std::string& text() const noexcept { return text_; }
  bool operator==(const Value&) const = default;

 private:
  std::string text_;
};

using Params = std::map<std::string, Value, std::less<>>;

/// A size that is known only at launch, such as a row count.
struct Size {
  template <std::integral Integer>
  constexpr Size(std::string_view size_name, Integer size) : name(size_name), value(static_cast<std::int64_t>(size)) {}

  std::string_view name;
  std::int64_t value;
};

/// A view of items for the length of one call: a braced list, or any contiguous container.
template <class Item>
class List : public std::span<const Item> {
 public:
  using std::span<const Item>::span;
  constexpr List() = default;
  constexpr List(std::initializer_list<Item> items) : std::span<const Item>(items.begin(), items.size()) {}
};

using Sizes = List<Size>;

}  // namespace warpkiln
