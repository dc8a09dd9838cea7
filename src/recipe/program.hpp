#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "recipe/source_set.hpp"
#include "warpkiln/kernel.hpp"

namespace warpkiln::detail {

/// What a kernel or a module is built from, whatever the GPU.
struct Program {
  std::shared_ptr<const SourceSet> sources;
  std::string entry;  // May be empty in a module.
  std::map<std::string, std::string> defines{};
  Strings options{};
  bool arch_specific = false;
  bool family_specific = false;
  Strings names{};                      // Of further kernels and variables, which the compiler is to instantiate.
  std::vector<Program> linked{};        // These link nothing themselves.
  std::vector<SourceFile> libraries{};  // Compiled code to link.
  std::string given_name{};             // It has no part in any id.

  /// Reads a user's plain source, its headers and what it links. Relative paths in options start at `base`.
  static Program read(const Source& source, const std::shared_ptr<FileIndex>& index = nullptr,
                      const fs::path& base = ".");
  /// Reads the `link` of `source`.
  void add_links(const Source& source, const std::shared_ptr<FileIndex>& index, const fs::path& base);
  /// Refuses an entry or a macro that is not what it claims to be.
  void check() const;
  /// For a caller who is to get one kernel.
  void require_entry() const;

  /// What people and bundles call it.
  std::string name() const;
  /// `key` is an option's long name without its dashes.
  bool has_option(std::string_view key) const;
  /// It links something, or its options ask for code that only a linker can finish.
  bool needs_link() const;

  /// Ranks compiles by their time, so that the slowest can start first: a built-in's bytes outside the shared cores.
  std::size_t compile_effort() const;

  /// Of all that decides its code.
  Digest digest() const;
  /// Adds its family flag, names and links. A program with none adds nothing, so version 1's ids stand.
  void add_later_fields(Hasher& hasher) const;
  /// The `origin` of its sources and of those that it links; zero if none has one.
  Digest origin() const;
};

}  // namespace warpkiln::detail
