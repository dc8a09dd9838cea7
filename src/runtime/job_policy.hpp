#pragma once

#include "plan/registry.hpp"

/// What a worker agrees to compile.
namespace warpkiln::detail {

/// The recipe is one that a built-in template, or one that `registry` has loaded, gives for some parameters.
bool is_from_known_template(const Recipe& recipe, Registry& registry);

/// Throws unless each option is known to affect only the code that is made.
void check_job_options(const Strings& options);

}  // namespace warpkiln::detail
