#include "recipe/source_reader.hpp"

#include <algorithm>
#include <deque>

#include "base/fail.hpp"
#include "recipe/directives.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::size_t kMostSourceBytes = std::size_t{256} << 20;

/// The toolkit's own headers belong to the compiler's identity, not to the recipe. Projects copy its half types, but
/// not its host interface.
bool is_toolkit_folder(const fs::path& folder) {
  const fs::path root = folder.filename() == "cccl" ? folder / ".." : folder;
  return is_file(root / "cuda_fp16.h") && is_file(root / "cuda_runtime_api.h") && is_file(root / "cuda.h");
}

class SourceReader {
 public:
  /// No file is given a name in `reserved`.
  SourceReader(const SourceRequest& request, std::set<std::string> reserved) : unresolved_(std::move(reserved)) {
    for (const fs::path& folder : request.include_dirs) {
      if (!is_folder(folder)) reject("the include folder '{}' does not exist; mend or remove it", folder.string());
      if (!is_toolkit_folder(folder)) include_dirs_.push_back(fs::absolute(folder));
    }
    for (const auto& [name, value] : request.defines) note_macro(name + " " + value);
    const fs::path main = request.file.empty() ? fs::path() : fs::absolute(request.file);
    add_file(main, unused_name(main.empty() ? "source.cu" : main.filename()),
             request.text.empty() ? read_text(main) : normalise_text(request.text), 0);
    if (is_file(main)) by_path_.emplace(fs::canonical(main), 0);
    for (const std::string& name : request.pre_includes) {
      const auto resolved = resolve(files_.front(), {name});
      if (!resolved && escapes_folder(name))
        reject("cannot find '{}', which --pre-include names; check the path", name);
      pre_includes_.push_back(resolved.value_or(name));
    }
  }

  SourceSet read() {
    // A macro may name a header that defines the macro for the next, so go round until nothing new is found.
    for (std::size_t known = 0; known != files_.size();) {
      known = files_.size();
      untracked_.clear();
      for (std::size_t index = 0; index < files_.size(); ++index) rewrite(files_[index]);
      if (!has_computed_include_) break;
    }
    SourceSet sources = gather_sources(files_.front().name, pre_includes_, [&](const std::string& name) {
      const auto found = by_name_.find(name);
      return found == by_name_.end() ? std::optional<SourceFile>() : SourceFile(name, files_[found->second].rewritten);
    });
    if (!untracked_.empty()) sources.untracked = SourceSet::Untracked{untracked_, all_folders()};
    return sources;
  }

  /// What was included and is not the user's: the toolkit's headers, and those that do not exist.
  const std::set<std::string>& unresolved() const { return unresolved_; }
  /// NVRTC would take one of the user's files for one of those.
  bool has_name_clash() const {
    return std::any_of(files_.begin(), files_.end(), [&](const File& file) { return unresolved_.contains(file.name); });
  }

 private:
  struct File {
    fs::path path;  // Empty for text that came from no file.
    std::string name;
    std::string text;
    std::size_t depth;
    std::vector<Directive> directives;
    std::string rewritten{};
  };

  void note_macro(std::string_view definition) {
    const auto* end = std::find_if_not(definition.begin(), definition.end(), is_word);
    macros_[std::string(definition.begin(), end)].emplace(trim({end, definition.end()}));
  }

  std::string unused_name(const fs::path& wanted) const {
    std::string plain = wanted.string();
    std::replace_if(
        plain.begin(), plain.end(), [](char c) { return c == '"' || c == '\\' || c == '\n'; }, '_');
    std::string name = plain;
    for (int twin = 2; by_name_.contains(name) || unresolved_.contains(name); ++twin) {
      name = fmt::format("{}~/{}", twin, plain);
    }
    return name;
  }

  void add_file(const fs::path& path, std::string name, std::string text, std::size_t depth) {
    if (files_.size() == limits::kSourceFiles || depth > limits::kIncludeDepth) {
      reject("'{}' is past the limit of {} headers or {} levels of includes; include less", path.string(),
             limits::kSourceFiles, limits::kIncludeDepth);
    }
    if ((bytes_ += text.size()) > kMostSourceBytes) {
      reject("with '{}' the kernel's files are past the limit of {}; include less", path.string(),
             format_byte_size(kMostSourceBytes));
    }
    auto directives = scan_directives(text);
    for (const Directive& directive : directives) {
      if (directive.name == "define") note_macro(directive.body);
    }
    by_name_.emplace(name, files_.size());
    files_.push_back({path, std::move(name), std::move(text), depth, std::move(directives)});
  }

  std::string track(const fs::path& path, const fs::path& wanted_name, const File& includer) {
    const auto [entry, is_new] = by_path_.emplace(fs::canonical(path), files_.size());
    if (is_new) {
      const fs::path name = wanted_name.lexically_normal();
      add_file(path, unused_name(escapes_folder(name) ? name.filename() : name), read_text(path), includer.depth + 1);
    }
    return files_[entry->second].name;
  }

  /// The name within the set of the user's file that `header` means, if there is one.
  std::optional<std::string> resolve(const File& includer, const HeaderName& header) {
    const fs::path name = header.name;
    if (name.is_absolute()) return is_file(name) ? track(name, name, includer) : std::optional<std::string>();
    if (const fs::path beside = includer.path.parent_path() / name;
        !header.angled && !includer.path.empty() && is_file(beside)) {
      return track(beside, fs::path(includer.name).parent_path() / name, includer);
    }
    for (const fs::path& folder : include_dirs_) {
      if (is_file(folder / name)) return track(folder / name, name, includer);
    }
    unresolved_.insert(header.name);
    return std::nullopt;
  }

  /// What `#include MACRO` reads, when the macro has just one meaning anywhere.
  std::optional<HeaderName> expand(std::string macro) const {
    for (std::size_t step = 0; step < limits::kIncludeDepth; ++step) {
      const auto meanings = macros_.find(macro);
      if (meanings == macros_.end() || meanings->second.size() != 1) break;
      macro = *meanings->second.begin();
      if (auto header = header_name_at(macro)) return header;
    }
    return std::nullopt;
  }

  /// The directive with its headers renamed; nothing if it can stay as it is.
  std::optional<std::string> rewrite(const File& file, const Directive& directive) {
    const auto give_up = [&] {
      untracked_ =
          fmt::format("cannot tell which file `#{} {}` in {} reads", directive.name, directive.body, file.name);
    };
    if (directive.name == "include_next" || directive.name == "import" || directive.name == "embed") give_up();
    const bool includes = directive.name == "include";
    auto headers = header_names(directive);
    if (includes && !headers[0]) {
      has_computed_include_ = true;
      headers[0] = expand(directive.body);
      if (headers[0]) headers[0] = HeaderName{headers[0]->name, headers[0]->angled, 0, directive.body.size()};
    }
    std::string body = directive.body;
    for (auto header = headers.rbegin(); header != headers.rend(); ++header) {
      if (!*header) {
        give_up();
        continue;
      }
      const auto& [name, angled, begin, end] = **header;
      const auto resolved = resolve(file, **header);
      if (!resolved && escapes_folder(name) && includes)
        return fmt::format("#error cannot open source file \"{}\"", name);
      const std::string renamed = resolved.value_or(escapes_folder(name) ? "no such file" : name);
      body.replace(begin, end - begin, angled && !resolved ? "<" + renamed + ">" : "\"" + renamed + "\"");
    }
    if (body == directive.body) return std::nullopt;
    return fmt::format("#{} {}", directive.name, body);
  }

  void rewrite(File& file) {
    file.rewritten.clear();
    std::size_t copied = 0;
    for (const Directive& directive : file.directives) {
      const auto replacement = rewrite(file, directive);
      if (!replacement) continue;
      const std::string_view old = std::string_view(file.text).substr(directive.begin, directive.end - directive.begin);
      file.rewritten.append(file.text, copied, directive.begin - copied).append(*replacement);
      file.rewritten.append(static_cast<std::size_t>(std::count(old.begin(), old.end(), '\n')), '\n');
      copied = directive.end;
    }
    file.rewritten.append(file.text, copied);
  }

  std::vector<fs::path> all_folders() const {
    std::vector<fs::path> folders;
    for (const File& file : files_) {
      const fs::path folder = file.path.parent_path();
      if (!folder.empty() && std::find(folders.begin(), folders.end(), folder) == folders.end()) {
        folders.push_back(folder);
      }
    }
    folders.insert(folders.end(), include_dirs_.begin(), include_dirs_.end());
    return folders;
  }

  std::vector<fs::path> include_dirs_;
  std::size_t bytes_ = 0;
  std::deque<File> files_;  // Grows while its items are referred to.
  std::map<fs::path, std::size_t> by_path_;
  std::map<std::string, std::size_t> by_name_;
  std::map<std::string, std::set<std::string>> macros_;
  std::set<std::string> unresolved_;
  Strings pre_includes_;
  std::string untracked_;
  bool has_computed_include_ = false;
};

}  // namespace

bool escapes_folder(const fs::path& name) {
  return name.is_absolute() || std::find(name.begin(), name.end(), "..") != name.end();
}

std::shared_ptr<const SourceSet> read_sources(const SourceRequest& request) {
  if (request.file.empty() && request.text.empty()) reject("the source is empty; give its text or its file");
  SourceReader reader(request, {});
  SourceSet sources = reader.read();
  if (reader.has_name_clash()) sources = SourceReader(request, reader.unresolved()).read();
  return std::make_shared<SourceSet>(std::move(sources));
}

}  // namespace warpkiln::detail
