#pragma once

#include "recipe/schema.hpp"

namespace warpkiln::detail {

/// For people, and never as an identity: a text that is long, or that a shell would not take as one word, is cut to its
/// start and a digest.
Params brief_params(const Schema& schema, Params params);

}  // namespace warpkiln::detail
