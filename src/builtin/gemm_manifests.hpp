#pragma once

#include <map>
#include <string>

namespace warpkiln::detail {

/// Among the texts of kernel_templates/, replaces each FAMILY/NAME.json by a manifest for each back end, as
/// FAMILY/NAME_BACKEND/kernel.json. docs/development.md gives the rules. It also fills in warpkiln/gemm.json.
void expand_gemm_manifests(std::map<std::string, std::string>& texts);

}  // namespace warpkiln::detail
