#pragma once

#include "recipe/recipe.hpp"

/// What a program must be for a record to carry it. The writer and the reader both check.
namespace warpkiln::detail {

/// Its options are canonical, and name no file of one machine.
void check_recorded_settings(const Program& program);
/// The id of a recipe covers its own files alone, so a recorded program may read no others.
void check_self_contained(const SourceSet& sources);

}  // namespace warpkiln::detail
