#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/json.hpp"
#include "recipe/source_scan.hpp"

/// The `tree` line of a record: a user's files in their folders, for source that no flat set can stand for.
namespace warpkiln::detail {

struct RecordedTree {
  SourceLayout layout;
  TreeImage image;

  /// What the tree of `sources` has needed so far. It lacks the text of the files that are only probed, unless their
  /// macros decide what the scan finds.
  static RecordedTree of(const SourceSet& sources, const Defines& defines);
  Digest digest() const { return Hasher().add(layout.digest()).add(image.digest()).finish(); }

  /// `add_text` puts a file's text into the record, and returns its id.
  Json write(const std::function<std::string(const FileTextPtr&)>& add_text) const;
  static RecordedTree read(const JsonField& line, const std::function<FileTextPtr(const JsonField& id)>& text_of);
};

/// The sets that `trees` stand for. Trees that differ only in what each one needed are joined.
std::vector<std::shared_ptr<const SourceSet>> sources_of(const std::vector<RecordedTree>& trees,
                                                         const Defines& defines);

/// JSON holds only UTF-8, and source with one Latin-1 comment must still come back byte for byte.
Json write_bytes(std::string_view bytes);
std::string read_bytes(const JsonField& field);
/// The file of a `text` field, or of a `probed` one.
FileTextPtr read_file_field(const JsonField& file, const std::function<FileTextPtr(const JsonField& id)>& text_of);

}  // namespace warpkiln::detail
