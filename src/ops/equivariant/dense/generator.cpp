// Writes the tables of the dense products in kernel_templates/polynomial. They are lists of rows of numbers, with `/`
// between the lists, `;` between rows and `,` between numbers.
#include <algorithm>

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

std::string write_tables(const Params& constants, const Strings& arrays) {
  const Strings lists = split(text_of(constants, "TABLE"), '/');
  if (lists.size() != arrays.size()) reject("the table of this dense product needs {} lists", arrays.size());
  std::string text = "namespace warpkiln::dense {\n";
  for (std::size_t list = 0; list < lists.size(); ++list) {
    text += fmt::format("__constant__ const {}[] = {{\n", arrays[list]);
    for (const std::string& row : split(lists[list], ';')) text += checked_row(row);
    text += "};\n";
  }
  return text + "}\n";
}

std::string write_dense_tables(const Params& constants) {
  return write_tables(constants, {"Columns kTiles", "Term kTerms", "Path kPaths", "Weave kWeaves"});
}

std::string write_outer_tables(const Params& constants) {
  return write_tables(constants, {"Matrix kMatrices", "OuterPath kPaths"});
}

constexpr const char* kTablesBanner = "// Tables, by the generator " WARPKILN_GENERATOR_DIGEST "\n";

}  // namespace

// The build names this symbol, or the linker would leave this file in a static library.
extern "C" const bool warpkiln_dense_generator =
    register_source_generator({"generated/dense_product.cuh", kTablesBanner, write_dense_tables}) &&
    register_source_generator({"generated/outer_product.cuh", kTablesBanner, write_outer_tables});

}  // namespace warpkiln::detail::dense
