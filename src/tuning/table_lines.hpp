#pragma once

#include <optional>

#include "tuning/record.hpp"

namespace warpkiln::detail {

/// Reads a trusted table that is laid out just as `format_table` writes it, several times faster than `parse_table`.
/// It checks little, and gives nothing for any other layout.
std::optional<TuningRecords> read_table_lines(std::string_view text, const std::string& origin);

}  // namespace warpkiln::detail
