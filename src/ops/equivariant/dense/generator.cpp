// Writes the tables of kernel_templates/polynomial/dense_terms.cuh. They are three lists of rows of numbers, with `/`
// between the lists, `;` between rows and `,` between numbers.
#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "recipe/schema.hpp"
#include "recipe/source_generator.hpp"

namespace warpkiln::detail::dense {
namespace {

/// The text may come from another machine, so only numbers pass into the source.
std::string checked_row(const std::string& row) {
  Strings numbers = split(row, ',');
  for (std::string& number : numbers) {
    const auto value = parse_real(number);
    if (!value) reject("the table of a dense product has '{}' where a number must be", number);
    const auto whole = parse_integer(number);
    const bool is_small = whole && *whole > -(1 << 30) && *whole < (1 << 30);
    number = is_small ? std::to_string(*whole) : fmt::format("MATH({:.17e})", *value);
  }
  return fmt::format("{{{}}},\n", join(numbers, ", "));
}

std::string write_tables(const Params& constants) {
  constexpr std::array kArrays{"Columns kTiles", "Term kTerms", "Path kPaths"};
  const Strings lists = split(text_of(constants, "TABLE"), '/');
  if (lists.size() != kArrays.size()) reject("the table of a dense product needs tiles, terms and paths");
  std::string text = "namespace warpkiln::dense {\n";
  for (std::size_t list = 0; list < lists.size(); ++list) {
    text += fmt::format("__constant__ const {}[] = {{\n", kArrays.at(list));
    for (const std::string& row : split(lists[list], ';')) text += checked_row(row);
    text += "};\n";
  }
  return text + "}\n";
}

}  // namespace

// The build names this symbol, or the linker would leave this file in a static library.
extern "C" const bool warpkiln_dense_generator = register_source_generator(
    {"generated/dense_product.cuh", "// Tables, by the generator " WARPKILN_GENERATOR_DIGEST "\n", write_tables});

}  // namespace warpkiln::detail::dense
