#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "recipe/directives.hpp"

namespace warpkiln::detail {

struct SourceFile {
  SourceFile(std::string file_name, std::string file_text)
      : name(std::move(file_name)), text(std::move(file_text)), digest(Digest::of(text)) {}
  SourceFile(std::string file_name, std::string file_text, const Digest& known_digest)
      : name(std::move(file_name)), text(std::move(file_text)), digest(known_digest) {}

  std::string name;  // Relative, and exactly what the set's `#include` lines say.
  std::string text;
  Digest digest;
};

/// Every user file that a compile reads, by content. It holds no machine path unless it is `untracked`.
struct SourceSet {
  /// The compile may read files that are not in the set, so its result must not be kept.
  struct Untracked {
    std::string reason;
    std::vector<fs::path> include_dirs;
  };

  std::vector<SourceFile> files;  // The main file, then the headers by name.
  Strings pre_includes;
  std::optional<Untracked> untracked;

  // The rest follows from the above.
  std::set<std::string> toolkit_includes;  // Named, and not among `files`.
  Strings leading_toolkit_includes;        // Those that open the main file; they can be precompiled.
  std::set<std::string> condition_names;   // Identifiers that `#if` and `#elif` test.
  Digest digest;

  const SourceFile& main() const { return files.front(); }
};

using SourceLookup = std::function<std::optional<SourceFile>(const std::string& name)>;

/// Gathers `main`, `pre_includes` and all that they include, by exact name.
SourceSet gather_sources(const std::string& main, const Strings& pre_includes, const SourceLookup& lookup,
                         SourceLayout layout = SourceLayout::any);

/// The set of a file under kernel_templates/.
std::shared_ptr<const SourceSet> builtin_sources(const std::string& main);

}  // namespace warpkiln::detail
