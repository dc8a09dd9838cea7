#include "recipe/template_index.hpp"

#include "base/files.hpp"
#include "base/serialize.hpp"
#include "recipe/builtin_sources.hpp"

namespace warpkiln::detail {

struct TemplateMembers {
  /// A flat set names its files, whose text is in the library already.
  struct Stored {
    Manifest manifest;
    Strings file_names;
    SourceSet sources;
  };

  WARPKILN_MEMBERS(Stored, manifest, file_names, sources)
  WARPKILN_MEMBERS(Manifest, name, description, source, entry, include_dirs, options, names, link, min_sm, max_sm,
                   arch_specific, family_specific, specific_when, schema, variant_tests, tunables, derived, constraints,
                   cost, signature, scope, first_constant)
  WARPKILN_MEMBERS(Schema, statics, sizes, variants)
  WARPKILN_MEMBERS(SizeSpec, name, doc, bounds, example, max, same_as)
  WARPKILN_MEMBERS(VariantSpec, name, test, is_shortcut)
  WARPKILN_MEMBERS(Derived, name, value)
  WARPKILN_MEMBERS(Constraint, test, reason)
  WARPKILN_MEMBERS(Signature, grid, block, cluster, shared_memory, starts_early, cooperative, one_wave, priority,
                   arguments)
  WARPKILN_MEMBERS(ArgumentSpec, name, doc, pointer, dtype, computed, slot, role, used, size, alignment, tensor_map,
                   real_example, example)
  WARPKILN_MEMBERS(TensorMapSpec, shape, strides, box, swizzle, round_to_tf32, applies)
  WARPKILN_MEMBERS(Scope, slot_count, slots, definitions, symbols)
  WARPKILN_MEMBERS(Expression, nodes, text)
  WARPKILN_MEMBERS(Expression::Node, op, depth, left, right, value)
  WARPKILN_MEMBERS(MacroUse, is_in_condition, is_value_tested, presence_tests, definitions, body)
  WARPKILN_MEMBERS(Digest, bytes)

  /// No manifest sets `respell`.
  static auto of(ParamSpec& spec) {
    auto& [name, kind, doc, fallback, same_as, choices, min, max, multiple_of, off_when, respell] = spec;
    return std::tie(name, kind, doc, fallback, same_as, choices, min, max, multiple_of, off_when);
  }
  static auto of(Tunable& tunable) { return std::tie(static_cast<ParamSpec&>(tunable), tunable.preferred); }
  /// What `gather_sources` sets, but for the files.
  static auto of(SourceSet& set) {
    return std::tie(set.layout.main, set.toolkit_includes, set.leading_toolkit_includes, set.macro_uses, set.digest);
  }
};

TemplateIndex TemplateIndex::of(const BuiltinFile& manifest_file) {
  if (manifest_file.index.empty()) {
    Manifest parsed = Manifest::parse(manifest_file.text, std::string(manifest_file.name));
    const fs::path main = (fs::path(manifest_file.name).parent_path() / parsed.source).lexically_normal();
    return {std::move(parsed), gather_sources(main.string(), {}, builtin_source)};
  }
  auto stored = deserialize<TemplateMembers, TemplateMembers::Stored>(manifest_file.index);
  stored.sources.files.reserve(stored.file_names.size());
  for (const std::string& name : stored.file_names) stored.sources.files.push_back(builtin_source(name).value());
  return {std::move(stored.manifest), std::move(stored.sources)};
}

std::string TemplateIndex::serialized() const {
  return serialize<TemplateMembers>(TemplateMembers::Stored{manifest, names_of(sources.files), sources});
}

}  // namespace warpkiln::detail
