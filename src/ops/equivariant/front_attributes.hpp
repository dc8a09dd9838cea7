#pragma once

#include "polynomial/irreps.hpp"
#include "recipe/schema.hpp"

/// Attributes that several equivariant ops share.
namespace warpkiln::detail {

/// The first of the choices is the default.
ParamSpec choice_attribute(std::string name, std::string doc, Strings choices);
ParamSpec text_attribute(std::string name, std::string doc, std::string fallback,
                         std::string (*respell)(std::string_view));
ParamSpec irreps_attribute(std::string name, std::string doc, std::string fallback);
/// `layout`.
ParamSpec layout_attribute();

polynomial::Irreps irreps_of(const Params& attributes, std::string_view name);
polynomial::Layout layout_of(const Params& attributes, std::string_view name);

}  // namespace warpkiln::detail
