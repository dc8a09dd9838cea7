#pragma once

#include <optional>
#include <string>
#include <string_view>

/// What a user's template gets by the field `gemm` of its manifest. Both parts become the template's own, so its
/// records and bundles do not depend on the release that reads them.
namespace warpkiln::detail {

inline constexpr std::string_view kGemmHeader = "warpkiln/gemm.cuh";

/// An ordinary manifest that has the GEMM core's entries ahead of the user's. Nothing if `text` has no field `gemm`.
std::optional<std::string> complete_gemm_manifest(std::string_view text, const std::string& origin);

/// The text of kGemmHeader. The built-in headers are pasted into it, so that a source can include none of them.
std::string gemm_header_text();

}  // namespace warpkiln::detail
