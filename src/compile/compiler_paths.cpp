#include "compile/compiler_paths.hpp"

#include <algorithm>

namespace warpkiln::detail {
namespace {

constexpr std::string_view kPrefix = "/@warpkiln/";
/// NVRTC cancels each `..` against the name before it, and skips a guarded header whose path then looks familiar. These
/// folders follow the root's name, so that `../config.h` of one root does not look like that of another.
constexpr std::string_view kPadding = "/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@/@";

/// Of a path that starts with a root.
std::size_t root_length(std::string_view path) { return std::min(path.find('/'), path.size()); }

std::size_t padding_length(std::string_view after_root) {
  return after_root.starts_with(kPadding) ? kPadding.size() : 0;
}

}  // namespace

std::string compiler_path(std::string_view tree_path) {
  return std::string(kPrefix).append(tree_path).insert(kPrefix.size() + root_length(tree_path), kPadding);
}

std::optional<std::string> tree_path_of(std::string_view path) {
  if (!path.starts_with(kPrefix)) return std::nullopt;
  path.remove_prefix(kPrefix.size());
  const std::size_t root = root_length(path);
  return std::string(path).erase(root, padding_length(path.substr(root)));
}

std::string with_users_paths(std::string text) {
  for (std::size_t at = 0; (at = text.find(kPrefix, at)) != std::string::npos;) {
    const std::string_view path = std::string_view(text).substr(at + kPrefix.size());
    const std::size_t root = root_length(path);
    text.erase(at, kPrefix.size() + (root == path.size() ? 0 : root + padding_length(path.substr(root)) + 1));
  }
  return text;
}

}  // namespace warpkiln::detail
