#include "compile/file_server.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "compile/compiler_paths.hpp"
#include "recipe/source_generator.hpp"
#include "recipe/source_reader.hpp"

namespace warpkiln::detail {
namespace {

using Side = FileServer::Lookup::Side;

constexpr std::size_t kMostLookups = 1'000'000;
constexpr std::size_t kHeadNumber = 1;

/// The option whose value has `path`, if any. Such a file is not source.
const std::string* option_naming(const Strings& options, const std::string& path) {
  const auto names = [&](const std::string& option) {
    return option.find(path, option.find('=')) != std::string::npos;
  };
  const auto found = std::find_if(options.begin(), options.end(), names);
  return found == options.end() ? nullptr : &*found;
}

std::string generated_header(const SourceGenerator& generator, const Recipe& recipe) {
  Params values;
  for (const auto& [name, constant] : recipe.constants) values[name] = constant.value;
  return generator.generate(values);
}

}  // namespace

Strings FileServer::search_options() const {
  Strings options;
  for (const std::string& folder : unit_.recipe().program.sources->layout.search_folders) {
    options.push_back("--include-path=" + compiler_path(folder));
  }
  options.push_back(fmt::format("--include-path={}", kToolkitPrefix.substr(0, kToolkitPrefix.size() - 1)));
  return options;
}

std::size_t FileServer::number_for(const std::string& identity) {
  return numbers_.emplace(identity, kHeadNumber + 1 + numbers_.size()).first->second;
}

void FileServer::find_users(Lookup& lookup) {
  const SourceSet& sources = *unit_.recipe().program.sources;
  lookup.side = Side::user;
  if (!sources.tree) {
    const std::string root = SourceTree::path_in(SourceLayout::kSourceRoot, "");
    const SourceFile* file = lookup.key.starts_with(root) ? sources.find(lookup.key.substr(root.size())) : nullptr;
    if (file == nullptr) return;
    lookup.file = *file;
    lookup.number = number_for("flat " + file->name);
    return;
  }
  const SourceTree::Found found = sources.tree->find(lookup.key, SourceTree::Use::glance);
  lookup.is_folder = found.is_folder;
  if (!found.file) return;
  const auto listing = sources.tree->listing(found.node);
  lookup.is_listed = listing && (sources.is_plain || !listing->is_only_probed);
  const fs::path inner = fs::path(lookup.key.substr(lookup.key.find('/') + 1)).lexically_normal();
  const bool is_tame = !escapes_folder(inner) && !lookup.key.starts_with(SourceTree::kDiskRoot);
  lookup.file.emplace(listing ? listing->name : quotable(is_tame ? inner : inner.filename()), found.file);
  lookup.number = number_for(fmt::format("node {}", found.node));
}

FileServer::Lookup& FileServer::look_up(const std::string& path) {
  const auto [place, is_new] = by_path_.emplace(path, lookups_.size());
  if (!is_new) return lookups_[place->second];
  if (lookups_.size() == kMostLookups) reject("the compiler looked for more than {} files; include less", kMostLookups);
  Lookup& lookup = lookups_.emplace_back(Lookup{path});
  const std::string* option = option_naming(unit_.recipe().program.options, path);
  if (path.starts_with(kToolkitPrefix)) {
    lookup.key = path.substr(kToolkitPrefix.size());
    const std::string name = ToolkitHeaders::normal_name(lookup.key);
    if (name.empty()) return lookup;
    lookup.side = Side::toolkit;
    lookup.number = number_for("toolkit " + name);
  } else if (auto key = tree_path_of(path)) {
    lookup.key = std::move(*key);
    find_users(lookup);
  } else if (path == ".") {
    lookup.is_folder = true;
  } else if (option != nullptr ? !writes_report(*option)
                               : path.starts_with('/') && !path.starts_with("/proc/") && !path.starts_with("/sys/")) {
    lookup.key = SourceTree::path_in(SourceLayout::kSourceRoot, path);
    find_users(lookup);
  }
  return lookup;
}

std::string_view FileServer::text_of(std::size_t index) {
  Lookup& lookup = lookups_.at(index);
  if (lookup.side == Side::toolkit && !lookup.file) {
    FileTextPtr text = toolkit_.read(lookup.key);
    served_toolkit_.emplace(lookup.key, text ? text->digest : Digest());
    if (text) lookup.file.emplace(lookup.key, std::move(text));
  }
  return lookup.file ? lookup.file->text() : std::string_view();
}

std::string FileServer::text_for_compiler(Lookup& lookup) {
  const Recipe& recipe = unit_.recipe();
  const SourceFile& file = *lookup.file;
  if (lookup.side == Side::toolkit || option_naming(recipe.program.options, lookup.path) != nullptr)
    return std::string(file.text());
  const SourceGenerator* generator = find_source_generator(file.name);
  if (generator == nullptr || file.text() != generator->placeholder) return unit_.present(file.name, file.text());
  return unit_.present(file.name, generated_header(*generator, recipe));
}

protocol::Message FileServer::answer(const std::string& path) {
  const auto key = tree_path_of(path);
  if (key == TranslationUnit::kHeadPath) {
    has_served_head_ = true;
    return {protocol::kFile, std::to_string(kHeadNumber), unit_.head_text(head_)};
  }
  if (key == TranslationUnit::kEndOfHeadPath) {
    head_lookups_ = lookups_.size();
    return {protocol::kAbsent};
  }
  if (key == TranslationUnit::kMainPath) {
    const Lookup& main = look_up(compiler_path(unit_.recipe().program.sources->layout.main));
    return {protocol::kFile, std::to_string(main.number), unit_.main_text(head_)};
  }
  Lookup& lookup = look_up(path);
  text_of(by_path_.at(path));
  if (!lookup.file) return {lookup.is_folder ? protocol::kFolder : protocol::kAbsent};
  return {protocol::kFile, std::to_string(lookup.number), text_for_compiler(lookup)};
}

void FileServer::assume(const Strings& paths) {
  for (const std::string& path : paths) look_up(path);
}

std::pair<Strings, Digest> FileServer::toolkit_side(std::size_t count) const {
  std::set<std::string> distinct;
  for (std::size_t index = 0; index < count; ++index) {
    if (lookups_[index].side == Side::toolkit) distinct.insert(lookups_[index].key);
  }
  Strings names(distinct.begin(), distinct.end());
  const Digest digest = toolkit_.digest(names, served_toolkit_);
  return {std::move(names), digest};
}

Digest FileServer::digest(std::size_t count) const {
  Hasher hasher;
  for (std::size_t index = 0; index < count; ++index) {
    const Lookup& lookup = lookups_[index];
    hasher.add(lookup.path).add(lookup.number);
    if (lookup.side == Side::user && lookup.file) hasher.add(lookup.file->name).add(lookup.file->digest);
  }
  return hasher.add(toolkit_side(count).second).finish();
}

Reads FileServer::reads(const Digest& compiler) const {
  const SourceSet& sources = *unit_.recipe().program.sources;
  auto [names, digest] = toolkit_side(lookups_.size());
  Reads reads{compiler, std::move(names), digest, {}, {}, {}};
  // The toolkit's names stand for their lookups in the search folders.
  const auto is_implied = [&](const std::string& path) {
    const std::size_t slash = path.find('/');
    return std::ranges::count(sources.layout.search_folders, path.substr(0, slash)) != 0 &&
           std::ranges::binary_search(reads.toolkit_names, path.substr(slash + 1));
  };
  std::set<std::string> paths;
  for (const Lookup& lookup : lookups_) {
    if (lookup.side == Side::user && sources.tree && !is_implied(lookup.key)) paths.insert(lookup.key);
  }
  reads.paths.assign(paths.begin(), paths.end());
  reads.take_answers(sources);
  return reads;
}

}  // namespace warpkiln::detail
