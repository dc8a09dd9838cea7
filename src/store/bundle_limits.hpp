#pragma once

#include <cstddef>

namespace warpkiln::detail {

inline constexpr std::size_t kMostBundleManifestBytes = std::size_t{16} << 20;
inline constexpr std::size_t kMostBundleCubinBytes = std::size_t{64} << 30;  // All of them, decompressed.

}  // namespace warpkiln::detail
