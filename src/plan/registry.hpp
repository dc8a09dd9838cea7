#pragma once

#include <map>
#include <memory>
#include <span>
#include <string_view>

#include "plan/op_definition.hpp"
#include "plan/template_definition.hpp"

namespace warpkiln::detail {

struct OpEntry {
  std::string_view name;
  std::shared_ptr<const OpDefinition> (*make)();
  bool is_for_networks = false;  // Frameworks get no function for it.
};

/// The ops and templates that one runtime knows by name. Each is built when first asked for.
class Registry {
 public:
  explicit Registry(std::span<const OpEntry> ops, std::shared_ptr<FileIndex> files = nullptr)
      : entries_(ops), files_(std::move(files)) {}

  /// Through which users' sources are read; may be null.
  const std::shared_ptr<FileIndex>& files() const { return files_; }

  std::shared_ptr<const OpDefinition> op(std::string_view name);
  /// An op or a built-in template.
  std::shared_ptr<const Definition> builtin(std::string_view name);
  /// A template that was loaded, else a built-in: one that a later release adds must not take a user's name.
  std::shared_ptr<const Definition> find(std::string_view name);
  /// Reads a user's template and registers it, in place of any earlier one of its name.
  std::shared_ptr<const TemplateDefinition> load(const fs::path& folder);
  std::shared_ptr<const TemplateDefinition> add(std::shared_ptr<const KernelTemplate> kernel);
  /// Null if no template of this name was loaded.
  std::shared_ptr<const TemplateDefinition> loaded(std::string_view name);

  Strings op_names() const { return names_of(entries_); }

 private:
  std::span<const OpEntry> entries_;
  std::shared_ptr<FileIndex> files_;
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<const Definition>, std::less<>> builtins_;
  std::map<std::string, std::shared_ptr<const TemplateDefinition>, std::less<>> loaded_;
};

}  // namespace warpkiln::detail
