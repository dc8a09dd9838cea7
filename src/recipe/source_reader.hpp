#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "recipe/source_set.hpp"

namespace warpkiln::detail {

/// A user's source and its settings, wherever they were given: in a struct, on a command line or in a manifest.
struct SourceRequest {
  fs::path file;     // May be empty when `text` is given.
  std::string text;  // Read from `file` when empty.
  std::map<std::string, std::string> defines;
  std::vector<fs::path> include_dirs;
  Strings pre_includes;
  Strings options;

  /// Takes NVRTC options as people write them. Those that name files or macros move to their own fields, with
  /// relative folders taken from `base`. The rest become canonical: one word each, sorted, the last repeat winning.
  void add_options(const Strings& words, const fs::path& base);
};

/// NVRTC resolves such a name against the file system, whatever its options are.
bool escapes_folder(const fs::path& name);

/// Reads the main file and every user header that it can reach, and renames each include to a name within the set.
std::shared_ptr<const SourceSet> read_sources(const SourceRequest& request);

}  // namespace warpkiln::detail
