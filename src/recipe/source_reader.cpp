#include "recipe/source_reader.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "recipe/scan_note.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::size_t kNotedBytes = std::size_t{128} << 10;  // Less is scanned as quickly as a note is read.
constexpr std::string_view kMemoryRoot = "headers";

/// Projects copy the toolkit's half types, but not its host interface.
bool is_toolkit_folder(const fs::path& folder) {
  const fs::path root = folder.filename() == "cccl" ? folder / ".." : folder;
  return is_file(root / "cuda_fp16.h") && is_file(root / "cuda_runtime_api.h") && is_file(root / "cuda.h");
}

/// Gives each folder and text of a request its place in a tree.
class TreePlanter {
 public:
  TreePlanter(const SourceRequest& request, std::shared_ptr<FileIndex> index) : index_(std::move(index)) {
    const fs::path file = request.file.empty() ? fs::path() : fs::absolute(request.file);
    main_ = FileText::of(request.text.empty() ? read_text(file) : normalise_text(request.text));
    layout_.main =
        SourceTree::path_in(SourceLayout::kSourceRoot, file.empty() ? "source.cu" : file.filename().string());
    layout_.searches_beside = std::none_of(request.options.begin(), request.options.end(), [](const auto& option) {
      return option_key(option) == "no-source-include";
    });
    roots_.emplace_back(SourceLayout::kSourceRoot, file.parent_path());
    for (const auto& [name, text] : request.headers) add_header(name, text);
    if (!headers_.empty()) add_search_folder(std::string(kMemoryRoot), "");
    for (const fs::path& folder : request.include_dirs) {
      if (!is_folder(folder)) {
        absent_folders_.push_back(folder);
      } else if (is_toolkit_folder(folder)) {
        toolkit_folders_.push_back(fs::absolute(folder));
      } else {
        add_search_folder(fmt::format("include {}", layout_.search_folders.size()), fs::absolute(folder));
      }
    }
    for (const std::string& name : request.pre_includes) add_pre_include(name);
  }

  const SourceLayout& layout() const { return layout_; }
  Digest search_place() const { return search_place_.finish(); }

  /// Of all that the tree starts from.
  Digest key() const {
    Hasher hasher;
    hasher.add("scan 2").add(layout_.digest()).add(main_->digest);
    for (const auto& [name, folder] : roots_) hasher.add(folder.string());
    for (const auto& [name, text] : headers_) hasher.add(name).add(text->digest);
    return hasher.finish();
  }

  std::shared_ptr<SourceTree> plant() const {
    auto tree = std::make_shared<SourceTree>(index_);
    for (const auto& [name, folder] : roots_) tree->add_root(name, folder);
    // As with NVRTC's own headers from memory, they win over a file beside the source.
    for (const auto& [name, text] : headers_) {
      tree->link(SourceTree::path_in(SourceLayout::kSourceRoot, name),
                 tree->put(SourceTree::path_in(kMemoryRoot, name), text));
    }
    tree->put(layout_.main, main_, true);
    return tree;
  }

  void complete(SourceSet& sources) const {
    sources.layout = layout_;
    sources.search_place = search_place();
    sources.toolkit_folders = toolkit_folders_;
    sources.absent_folders = absent_folders_;
    const bool toolkit_may_find_more = !sources.toolkit_includes.empty() && !layout_.search_folders.empty();
    if (!sources.is_plain || toolkit_may_find_more) sources.origin = key();
    if (sources.files.empty()) list_files(sources);
  }

 private:
  void add_header(const std::string& name, const std::string& text) {
    if (fs::path(name).filename().empty() || name.ends_with('.') ||
        name.find_first_of(std::string_view("\n\0", 2)) != std::string::npos) {
      reject("'{}' cannot name a header; give the name that its #include has, such as lib/math.h", name);
    }
    if (text.find('\0') != std::string::npos) reject("the header '{}' is binary or UTF-16; give UTF-8 text", name);
    headers_.emplace(name, FileText::of(normalise_text(text)));
  }

  void add_search_folder(const std::string& root, const fs::path& folder) {
    roots_.emplace_back(root, folder);
    layout_.search_folders.push_back(root);
    search_place_.add(folder.string());
  }

  void add_pre_include(const fs::path& name) {
    if (!name.is_absolute() || !is_file(name)) return layout_.pre_includes.push_back(name);
    const std::string root = fmt::format("{}{}", SourceLayout::kPreIncludeRoot, layout_.pre_includes.size());
    roots_.emplace_back(root, name.parent_path());
    layout_.pre_includes.push_back(SourceTree::path_in(root, name.filename().string()));
  }

  std::shared_ptr<FileIndex> index_;
  FileTextPtr main_;
  SourceLayout layout_;
  std::vector<std::pair<std::string, fs::path>> roots_;
  std::map<std::string, FileTextPtr> headers_;
  std::vector<fs::path> toolkit_folders_;
  Strings absent_folders_;
  Hasher search_place_;
};

/// So that a record also serves the configs and the GPUs that the host did not use.
void gather_for_other_kernels(const SourceScan& scan, const SourceRequest& request) {
  std::map<std::string, Strings> values = request.constants;
  values["__CUDA_ARCH__"] = split("750 800 860 870 890 900 1000 1030 1100 1200 1210", ' ');
  std::erase_if(values, [&](const auto& value) { return !scan.consulted.contains(value.first); });
  if (!values.empty()) gather_for_values(scan.sources, request.defines, values);
}

}  // namespace

std::shared_ptr<const SourceSet> read_sources(const SourceRequest& request, std::shared_ptr<FileIndex> index) {
  if (request.file.empty() && request.text.empty()) reject("the source is empty; give its text or its file");
  if (!index) index = std::make_shared<FileIndex>();
  const TreePlanter planter(request, index);
  Notes* notes = index->notes();
  const bool is_lone_text = request.file.empty() && planter.layout().search_folders.empty();
  const Digest digests_key = Hasher().add("digests").add(planter.search_place()).finish();
  std::optional<SourceScan> scan;
  if (notes != nullptr && !is_lone_text) {
    index->recall(digests_key);
    if (const std::string note = notes->read(planter.key()); !note.empty()) {
      scan = read_scan_note(note, planter.plant(), request.defines);
    }
  }
  const bool was_noted = scan.has_value();
  if (!was_noted) scan = scan_sources(planter.plant(), planter.layout(), request.defines);
  planter.complete(scan->sources);
  if (notes != nullptr && scan->sources.bytes() >= kNotedBytes) {
    if (!was_noted) notes->write(planter.key(), write_scan_note(*scan, request.defines));
    index->remember(digests_key, scan->sources.tree->stamps());
  }
  gather_for_other_kernels(*scan, request);
  return std::make_shared<SourceSet>(std::move(scan->sources));
}

}  // namespace warpkiln::detail
