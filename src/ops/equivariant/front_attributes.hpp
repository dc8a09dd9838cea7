#pragma once

#include "ops/description/vocabulary.hpp"
#include "polynomial/clebsch_gordan.hpp"
#include "polynomial/irreps.hpp"

/// Attributes that several equivariant ops share.
namespace warpkiln::detail {

ParamSpec text_attribute(std::string name, std::string doc, std::string fallback,
                         std::string (*respell)(std::string_view));
ParamSpec irreps_attribute(std::string name, std::string doc, std::string fallback);
ParamSpec layout_attribute();
ParamSpec signs_attribute();

polynomial::Irreps irreps_of(const Params& attributes, std::string_view name);
polynomial::Layout layout_of(const Params& attributes, std::string_view name);
polynomial::Signs signs_of(const Params& attributes);

}  // namespace warpkiln::detail
