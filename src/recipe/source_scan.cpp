#include "recipe/source_scan.hpp"

#include <algorithm>
#include <deque>

#include "base/fail.hpp"
#include "recipe/computed_includes.hpp"

namespace warpkiln::detail {
namespace {

using Node = SourceTree::Node;

constexpr std::string_view kProbe = "__has_include";
constexpr std::size_t kHeavyBytes = std::size_t{128} << 10;  // Less is not worth precompiling.

bool is_include(const Directive& directive) { return directive.name == "include" || directive.name == "include_next"; }

/// What follows the opening parenthesis after each of the names in `probes`.
Strings probe_operands(const Directive& directive, const std::set<std::string, std::less<>>& probes) {
  Strings operands;
  if (directive.name != "if" && directive.name != "elif" && directive.name != "define") return operands;
  std::string_view rest = directive.body;
  if (directive.name == "define") rest.remove_prefix(leading_word(rest).size());
  while (!rest.empty()) {
    const std::string_view word = leading_word(rest);
    rest = trim(rest.substr(std::max<std::size_t>(word.size(), 1)));
    if (rest.starts_with('(') && probes.contains(word)) operands.emplace_back(rest.substr(1));
  }
  return operands;
}

class Scanner {
 public:
  /// No file is given a name in `reserved`.
  Scanner(SourceTree& tree, const SourceLayout& layout, const Defines& defines, std::set<std::string> reserved,
          const std::map<std::string, Strings>& values = {})
      : tree_(tree), layout_(layout), unresolved_(std::move(reserved)) {
    for (const std::string& folder : layout.search_folders) search_folders_.push_back(tree.find(folder).node);
    for (const auto& [name, value] : defines) note_macro(name + " " + value);
    for (const auto& [name, choices] : values) macros_[name].insert(choices.begin(), choices.end());
    const SourceTree::Found main = find(0, layout.main);
    if (!main.file) reject("the source file '{}' is missing", layout.main);
    visit(main, fs::path(layout.main).filename(), 0);
    for (const std::string& path : layout.pre_includes) add_pre_include(path);
    // A macro may name a header that defines the macro for the next, so go round until nothing new is found.
    for (std::size_t known = 0; known != places_.size();) {
      known = places_.size();
      is_plain_ = true;
      for (std::size_t index = 0; index < places_.size(); ++index) follow_includes(places_[index]);
      if (consulted_.empty()) break;
    }
  }

  /// What was included and is not the user's: the toolkit's headers, and those that do not exist.
  const std::set<std::string>& unresolved() const { return unresolved_; }
  const std::set<SourceTree::Ending>& endings() const { return endings_; }
  bool has_name_clash() const {
    return std::any_of(files_.begin(), files_.end(), [&](const File& file) { return unresolved_.contains(file.name); });
  }

  SourceScan finish(bool may_be_plain) const {
    const std::vector<const Place*> included = reached_by_includes();
    std::set<const File*> is_included;
    for (const Place* place : included) is_included.insert(place->file);
    SourceScan scan{is_plain_ && may_be_plain && !climbs_out_of_link() ? flat(false) : describe(included), consulted_};
    scan.sources.layout = layout_;
    scan.sources.heavy_opening = heavy_opening();
    for (const File& file : files_) tree_.list(file.node, {file.name, !is_included.contains(&file)});
    return scan;
  }

  SourceSet flat(bool withholds_probed) const {
    std::set<const File*> is_included;
    for (const Place* place : reached_by_includes()) is_included.insert(place->file);
    Strings withheld;
    for (const File& file : files_) {
      if (withholds_probed && !is_included.contains(&file)) withheld.push_back(file.name);
    }
    const auto lookup = [&](const std::string& name) -> std::optional<SourceFile> {
      const auto found = by_name_.find(name);
      if (found == by_name_.end()) return std::nullopt;
      const File& file = *found->second;
      const auto& lines = file.first_place->flat_lines;
      FileTextPtr text = file.text;
      if (!lines.empty()) {
        text = FileText::of(replace_directives(text->text(), file.directives, [&](const Directive& directive) {
          const auto line = lines.find(&directive);
          return line == lines.end() ? std::nullopt : std::optional(line->second);
        }));
      }
      return SourceFile(name, withholds_probed && !is_included.contains(&file) ? withheld_file(text->digest) : text);
    };
    return gather_sources(files_.front().name, pre_includes_, lookup, withheld);
  }

 private:
  struct Place;

  struct File {
    Node node;
    FileTextPtr text;
    std::string name;
    std::vector<Directive> directives;
    const Place* first_place = nullptr;
  };

  /// A file in one of the folders that it was reached in. Its quoted includes depend on which.
  struct Place {
    struct Include {
      const Directive* directive;
      const Place* place;  // Null if it is not the user's.
      std::string name;
    };

    const File* file;
    Node folder;
    std::size_t depth;
    std::vector<Include> includes{};
    std::map<const Directive*, std::string> flat_lines{};  // The directives that a flat set spells otherwise.
  };

  SourceTree::Found find(Node folder, std::string_view path) {
    SourceTree::Found found = tree_.find(folder, path);
    endings_.insert(found.ending());
    if (found.file) note_parents(folder, path);
    return found;
  }

  void note_parents(Node folder, std::string_view path) {
    for (std::size_t slash = 0; (slash = path.find('/')) != std::string_view::npos; path.remove_prefix(slash + 1)) {
      const std::string_view name = path.substr(0, slash);
      const Node next = tree_.find(folder, name).node;
      if (name == "..") {
        parents_[folder] = next;
      } else if (next != folder && folder != 0) {
        entered_from_.emplace(next, folder);
      }
      folder = next;
    }
  }

  /// NVRTC takes `link/../a.h` for `a.h` when it skips guarded headers, which no flat set would imitate.
  bool climbs_out_of_link() const {
    return std::ranges::any_of(entered_from_, [&](const auto& entry) {
      const auto parent = parents_.find(entry.first);
      return parent != parents_.end() && parent->second != entry.second;
    });
  }

  void note_macro(std::string_view definition) {
    const std::string_view name = leading_word(definition);
    const std::string_view rest = definition.substr(name.size());
    macros_[std::string(name)].emplace((rest.starts_with('(') ? "" : " ") + std::string(trim(rest)));
    if (rest.find(kProbe) != std::string_view::npos) probes_.emplace(name);
  }

  Strings meanings_of(const std::string& name) {
    consulted_.insert(name);
    const auto found = macros_.find(name);
    return found == macros_.end() ? Strings() : Strings(found->second.begin(), found->second.end());
  }

  std::string unused_name(const fs::path& wanted) {
    const std::string plain = quotable(wanted);
    std::string name = plain;
    for (int& twin = twins_.try_emplace(plain, 2).first->second;
         by_name_.contains(name) || unresolved_.contains(name);) {
      name = fmt::format("{}~/{}", twin++, plain);
    }
    return name;
  }

  const Place& visit(const SourceTree::Found& found, const fs::path& wanted_name, std::size_t depth) {
    Place*& place = by_place_[{found.node, found.folder}];
    if (place != nullptr) return *place;
    if (depth > limits::kIncludeDepth || places_.size() > 2 * limits::kSourceFiles) {
      reject("'{}' is past the limit of {} headers or {} levels of includes; include less", wanted_name.string(),
             limits::kSourceFiles, limits::kIncludeDepth);
    }
    File*& file = by_node_[found.node];
    if (file == nullptr) {
      const fs::path name = wanted_name.lexically_normal();
      file =
          &files_.emplace_back(File{found.node, found.file, unused_name(escapes_folder(name) ? name.filename() : name),
                                    scan_directives(found.file->text())});
      by_name_.emplace(file->name, file);
      for (const Directive& directive : file->directives) {
        if (directive.name == "define") note_macro(directive.body);
      }
    }
    place = &places_.emplace_back(Place{file, found.folder, depth});
    if (file->first_place == nullptr) file->first_place = place;
    return *place;
  }

  /// The user's files that `header` may mean, in the order of the search; only the first, unless `wants_all`.
  std::vector<const Place*> resolve(const Place& includer, const HeaderName& header, bool wants_all = false) {
    std::vector<const Place*> places;
    const auto look = [&](Node folder, std::string_view path, const auto& name) {
      if (!places.empty() && !wants_all) return;
      if (const auto found = find(folder, path); found.file)
        places.push_back(&visit(found, name(), includer.depth + 1));
    };
    const auto own_name = [&] { return fs::path(header.name); };
    if (header.name.starts_with('/')) {
      look(0, SourceTree::path_in("", header.name), own_name);
      return places;
    }
    if (!header.angled && layout_.searches_beside) {
      look(includer.folder, header.name, [&] { return fs::path(includer.file->name).parent_path() / header.name; });
    }
    for (const Node folder : search_folders_) look(folder, header.name, own_name);
    if (places.empty()) unresolved_.insert(header.name);
    return places;
  }

  void add_pre_include(const std::string& path) {
    const Place* place = nullptr;
    if (!path.starts_with(SourceLayout::kPreIncludeRoot)) {
      const auto found = resolve(places_.front(), {path});
      place = found.empty() ? nullptr : found.front();
    } else if (const auto found = find(0, path); found.file) {
      place = &visit(found, fs::path(path).filename(), 1);
    }
    if (place == nullptr && escapes_folder(path))
      reject("cannot find '{}', which --pre-include names; check the path", path);
    pre_includes_.push_back(place == nullptr ? path : place->file->name);
    pre_included_.push_back({nullptr, place, path});
  }

  /// What `#include MACRO` reads, when the macro has just one meaning anywhere and that is a name as it stands.
  std::optional<HeaderName> only_meaning(std::string macro) {
    for (std::size_t step = 0; step < limits::kIncludeDepth; ++step) {
      const Strings meanings = meanings_of(macro);
      if (meanings.size() != 1) break;
      macro = trim(meanings.front());
      auto header = header_name_at(macro);
      if (!header) continue;
      std::set<std::string> words;
      if (header->angled) note_identifiers(header->name, words);
      const auto is_macro = [&](const std::string& word) { return !meanings_of(word).empty(); };
      return std::any_of(words.begin(), words.end(), is_macro) ? std::nullopt : header;
    }
    return std::nullopt;
  }

  /// For a directive that no flat set could spell.
  void gather_possible(Place& place, const Directive& directive) {
    is_plain_ = false;
    for (const std::string& operand :
         is_include(directive) ? Strings{directive.body} : probe_operands(directive, probes_)) {
      std::vector<HeaderName> headers;
      if (auto literal = header_name_at(operand)) {
        headers = {*literal};
      } else {
        headers = possible_headers(operand, [&](const std::string& name) { return meanings_of(name); });
      }
      for (const HeaderName& header : headers) {
        auto found = resolve(place, header, directive.name == "include_next" || !is_include(directive));
        if (found.empty() || directive.name == "include_next") found.push_back(nullptr);
        for (const Place* each : found) place.includes.push_back({&directive, each, header.name});
      }
    }
  }

  void follow(Place& place, const Directive& directive) {
    const bool includes = directive.name == "include";
    auto headers = header_names(directive);
    if (includes && !headers[0]) {
      headers[0] = only_meaning(directive.body);
      if (headers[0]) headers[0] = HeaderName{headers[0]->name, headers[0]->angled, 0, directive.body.size()};
    }
    if (directive.name == "import" || directive.name == "embed") is_plain_ = false;
    // A quoted probe in a macro looks beside the file that uses the macro.
    const auto is_sure = [&](const auto& header) { return header && (header->angled || directive.name != "define"); };
    if (directive.name == "include_next" || !std::all_of(headers.begin(), headers.end(), is_sure) ||
        (!includes && probe_operands(directive, probes_).size() > headers.size())) {
      return gather_possible(place, directive);
    }
    if (headers.empty()) return;
    std::string body = directive.body;
    for (auto header = headers.rbegin(); header != headers.rend(); ++header) {
      const auto& [name, angled, begin, end] = **header;
      const auto found = resolve(place, **header);
      place.includes.push_back({&directive, found.empty() ? nullptr : found.front(), name});
      if (found.empty() && escapes_folder(name) && includes) {
        place.flat_lines[&directive] = fmt::format("#error cannot open source file \"{}\"", name);
        return;
      }
      const std::string renamed =
          !found.empty() ? found.front()->file->name : (escapes_folder(name) ? "no such file" : name);
      body.replace(begin, end - begin, angled && found.empty() ? "<" + renamed + ">" : "\"" + renamed + "\"");
    }
    if (body != directive.body) place.flat_lines[&directive] = fmt::format("#{} {}", directive.name, body);
  }

  void follow_includes(Place& place) {
    place.includes.clear();
    place.flat_lines.clear();
    for (const Directive& directive : place.file->directives) follow(place, directive);
    if (place.flat_lines != place.file->first_place->flat_lines) is_plain_ = false;
  }

  /// Adds to `reached` what `place` includes, at any depth. Probes do not count.
  static void add_included(const Place* place, std::set<const Place*>& seen, std::vector<const Place*>& reached) {
    if (place == nullptr || !seen.insert(place).second) return;
    reached.push_back(place);
    for (std::size_t index = reached.size() - 1; index < reached.size(); ++index) {
      for (const auto& include : reached[index]->includes) {
        if (include.place != nullptr && is_include(*include.directive) && seen.insert(include.place).second) {
          reached.push_back(include.place);
        }
      }
    }
  }

  std::vector<const Place*> reached_by_includes() const {
    std::set<const Place*> seen;
    std::vector<const Place*> reached;
    add_included(&places_.front(), seen, reached);
    for (const auto& include : pre_included_) add_included(include.place, seen, reached);
    return reached;
  }

  SourceSet describe(const std::vector<const Place*>& included) const {
    SourceSet sources;
    sources.is_plain = false;
    sources.pre_includes = pre_includes_;
    Hasher hasher;
    hasher.add("a tree").add(files_.front().name);
    for (const auto& include : pre_included_) {
      hasher.add(include.name);
      if (include.place == nullptr) sources.toolkit_includes.insert(include.name);
    }
    std::set<const File*> seen;
    for (const Place* place : included) {
      for (const auto& include : place->includes) {
        hasher.add(include.place == nullptr ? 0 : 1);
        if (include.place == nullptr) sources.toolkit_includes.insert(include.name);
      }
      hasher.add(place->file->text->digest);
      if (!seen.insert(place->file).second) continue;
      for (const Directive& directive : place->file->directives) note_macro_uses(directive, sources.macro_uses);
    }
    sources.digest = hasher.finish();
    for (const std::string& name : consulted_) sources.macro_uses[name].is_in_condition = true;

    const Place& main = places_.front();
    for (std::size_t index = 0; pre_includes_.empty() && index < main.includes.size(); ++index) {
      const auto& [directive, place, name] = main.includes[index];
      if (index == main.file->directives.size() || directive != &main.file->directives[index]) break;
      if (!directive->before_code || directive->name != "include" || place != nullptr) break;
      if (!header_name_at(directive->body)) break;
      sources.leading_toolkit_includes.push_back(name);
    }
    return sources;
  }

  std::size_t heavy_opening() const {
    const Place& main = places_.front();
    std::set<const Place*> seen{&main};
    std::set<std::string> toolkit_headers;
    const auto is_heavy = [&](const Place::Include& include) {
      std::vector<const Place*> added;
      add_included(include.place, seen, added);
      bool adds_toolkit = include.place == nullptr && toolkit_headers.insert(include.name).second;
      std::size_t bytes = 0;
      for (const Place* place : added) {
        bytes += place->file->text->bytes;
        for (const auto& inner : place->includes) {
          const bool is_toolkits = inner.place == nullptr && is_include(*inner.directive);
          adds_toolkit = (is_toolkits && toolkit_headers.insert(inner.name).second) || adds_toolkit;
        }
      }
      return adds_toolkit || bytes >= kHeavyBytes;
    };
    std::size_t opening = 0;
    int depth = 0;
    bool has_heavy = false;
    auto include = main.includes.begin();
    for (std::size_t index = 0; pre_includes_.empty() && index < main.file->directives.size(); ++index) {
      const Directive& directive = main.file->directives[index];
      if (!directive.before_code || directive.name == "line" || directive.name == "pragma") break;
      for (; include != main.includes.end() && include->directive == &directive; ++include) {
        has_heavy = (is_include(directive) && is_heavy(*include)) || has_heavy;
      }
      depth += nesting_change(directive);
      if (depth == 0 && std::exchange(has_heavy, false)) opening = index + 1;
    }
    return opening;
  }

  SourceTree& tree_;
  const SourceLayout& layout_;
  std::vector<Node> search_folders_;
  std::deque<File> files_;  // Both grow while their items are referred to.
  std::deque<Place> places_;
  std::map<Node, File*> by_node_;
  std::map<std::pair<Node, Node>, Place*> by_place_;
  std::map<std::string, const File*> by_name_;
  std::map<std::string, int> twins_;  // The next number to try for a name that is taken.
  std::map<std::string, std::set<std::string>> macros_;
  std::set<std::string> consulted_;
  std::set<std::string> unresolved_;
  std::set<SourceTree::Ending> endings_;
  std::map<Node, Node> parents_;                  // Where `..` led from a folder.
  std::set<std::pair<Node, Node>> entered_from_;  // A folder, and one in which it has a name.
  std::set<std::string, std::less<>> probes_{"__has_include", "__has_include_next"};  // And the macros that use one.
  Strings pre_includes_;
  std::vector<Place::Include> pre_included_;
  bool is_plain_ = true;
};

/// In a flat set, a file that had the name of a toolkit header would be taken for it.
std::unique_ptr<Scanner> run_scanner(SourceTree& tree, const SourceLayout& layout, const Defines& defines) {
  auto scanner = std::make_unique<Scanner>(tree, layout, defines, std::set<std::string>());
  if (scanner->has_name_clash()) scanner = std::make_unique<Scanner>(tree, layout, defines, scanner->unresolved());
  return scanner;
}

}  // namespace

SourceScan scan_sources(const std::shared_ptr<SourceTree>& tree, const SourceLayout& layout, const Defines& defines,
                        bool may_be_plain) {
  SourceScan scan = run_scanner(*tree, layout, defines)->finish(may_be_plain);
  scan.sources.tree = tree;
  list_files(scan.sources);
  return scan;
}

void list_files(SourceSet& sources) {
  const Node main = sources.tree->find(sources.layout.main).node;
  sources.files.clear();
  for (const auto& [node, listing] : sources.tree->listings()) {
    if (listing.is_only_probed && !sources.is_plain) continue;
    sources.files.emplace_back(listing.name, sources.tree->file(node));
    if (node == main) std::swap(sources.files.front(), sources.files.back());
  }
  sort_headers(sources.files);
}

SourceSet flatten(const SourceSet& sources, const Defines& defines, bool withholds_probed) {
  return run_scanner(*sources.tree, sources.layout, defines)->flat(withholds_probed);
}

std::set<SourceTree::Ending> scanned_lookups(const SourceSet& sources, const Defines& defines) {
  return Scanner(*sources.tree, sources.layout, defines, {}).endings();
}

void gather_for_values(const SourceSet& sources, const Defines& defines, const std::map<std::string, Strings>& values) {
  const Scanner scanner(*sources.tree, sources.layout, defines, {}, values);
}

}  // namespace warpkiln::detail
