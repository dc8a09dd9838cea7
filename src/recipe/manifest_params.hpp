#pragma once

#include "base/json.hpp"
#include "recipe/schema.hpp"

/// Reads the declarations of a manifest's parameters.
namespace warpkiln::detail {

inline constexpr std::size_t kMostManifestItems = 4096;

/// Refuses a list or section with too many items.
void check_length(const JsonField& field);
/// The field's key, which must be an identifier.
std::string read_name(const JsonField& field);
ParamSpec read_static(const JsonField& field, const std::vector<ParamSpec>& earlier);
SizeSpec read_size(const JsonField& field);
/// The kind and the choices, from the candidates.
ParamSpec read_tunable(const JsonField& field);

}  // namespace warpkiln::detail
