// The paths by which NVRTC knows the files of a SourceTree. No folder of this machine is in them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace warpkiln::detail {

/// `tree_path` starts with the name of a root, as in `source/k.cu`.
std::string compiler_path(std::string_view tree_path);
/// The inverse. Nothing for a path that is not in the tree.
std::optional<std::string> tree_path_of(std::string_view path);
/// Turns each such path in `text` back into what the user wrote.
std::string with_users_paths(std::string text);

}  // namespace warpkiln::detail
