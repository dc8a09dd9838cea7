#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "recipe/expression.hpp"
#include "recipe/schema.hpp"
#include "recipe/signature.hpp"

namespace warpkiln::detail {

struct Tunable : ParamSpec {
  Expression preferred;  // The default; it may depend on the sizes' buckets and on earlier tunables.
};

struct Derived {
  std::string name;
  Expression value;
};

struct Constraint {
  Expression test;
  std::string reason;
};

/// A parsed `kernel.json`; docs/templates.md gives the format.
///
/// Its expressions read one array: the LaunchSlots, then from `first_constant` on the SM version, the shared memory
/// limit, the statics, the variants and the tunables.
struct Manifest {
  static constexpr std::int64_t kFormat = 1;

  /// `origin` names the text in errors.
  static Manifest parse(std::string_view text, const std::string& origin);

  std::string name;
  std::string description;
  std::string source;
  std::string entry;
  Strings include_dirs;
  Strings options;
  Strings names;
  Strings link;
  int min_sm = 0;
  int max_sm = 0;
  bool arch_specific = false;
  bool family_specific = false;
  std::string specific_when;  // A static flag that decides instead, if any.

  Schema schema;
  std::vector<Expression> variant_tests;
  std::vector<Tunable> tunables;
  std::vector<Derived> derived;  // Only those that are the same for every launch; they are compiled in.
  std::vector<Constraint> constraints;
  Expression cost = 0;  // Of a config at given sizes; zero where the template has no model of its time.
  Signature signature;

  Scope scope;
  std::size_t first_constant = 0;
  std::size_t first_variant() const { return first_constant + 2 + schema.statics.size(); }
  std::size_t first_tunable() const { return first_variant() + schema.variants.size(); }
};

}  // namespace warpkiln::detail
