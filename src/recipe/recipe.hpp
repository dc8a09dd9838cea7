#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/hash.hpp"
#include "cuda/arch.hpp"
#include "recipe/schema.hpp"
#include "recipe/source_set.hpp"
#include "warpkiln/kernel.hpp"

namespace warpkiln::detail {

/// A value that is declared ahead of the source.
struct Constant {
  ParamSpec::Kind kind = ParamSpec::Kind::integer;
  std::string value;
  Strings choices{};

  /// The value, or a short digest of a text.
  std::string brief() const;
};

/// What a kernel is built from, whatever the GPU.
struct Program {
  std::shared_ptr<const SourceSet> sources;
  std::string entry;
  std::map<std::string, std::string> defines{};
  Strings options{};
  bool arch_specific = false;

  /// Reads a user's plain source and its headers.
  static Program read(const Source& source);
  /// Refuses an entry or a macro that is not what it claims to be.
  void check() const;
};

/// How people find a kernel in a cache. It has no part in the id.
struct Label {
  std::string name;
  std::string shape{};
  std::string dtype{};
};

/// All that decides a kernel's machine code, but for the compiler.
struct Recipe {
  Recipe(Program from, int sm, std::map<std::string, Constant> declared = {}, Label name = {});

  Program program;
  Arch arch;
  std::map<std::string, Constant> constants;
  Label label;

  std::set<std::string> toolkit_includes;
  std::string precompilable;  // The opening of `text` that holds toolkit headers alone; may be empty.
  std::string text;           // What NVRTC is given: the constants, then an include of the main file.
  Digest id;

  bool cacheable() const { return !program.sources->untracked; }
  /// Each input by name, for telling people why two recipes differ.
  Params fields() const;
};

/// A compiled recipe.
struct Artifact {
  Digest recipe_id;
  Digest compiler_id;        // NVRTC's build id, and the toolkit headers that were read.
  int compiler_version = 0;  // 13000 is CUDA 13.0.
  Arch arch;
  std::string lowered_name;
  std::string cubin;
  int registers = 0;
  int spill_bytes = 0;

  Digest key() const { return cache_key(recipe_id, compiler_id); }
  /// Covers all that the loader uses.
  std::uint64_t checksum() const;
  static Digest cache_key(const Digest& recipe_id, const Digest& compiler_id);
};

}  // namespace warpkiln::detail
