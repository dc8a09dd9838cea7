#include "record/recorded_tree.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"

namespace warpkiln::detail {

Json write_bytes(std::string_view bytes) {
  Json text = bytes;
  const bool is_utf8 = dump(text) == text.dump(-1, ' ', false, Json::error_handler_t::ignore);
  return is_utf8 ? text : Json{{"hex", to_hex(bytes)}};
}

std::string read_bytes(const JsonField& field) {
  if (!field.is_object()) return field.text();
  field.allow_only({"hex"});
  const std::string hex = field.at("hex").text();
  std::string bytes;
  for (std::size_t at = 0; at < hex.size(); at += 2) {
    unsigned char byte = 0;
    if (at + 1 == hex.size() || std::from_chars(&hex[at], &hex[at + 2], byte, 16).ptr != &hex[at + 2]) {
      field.reject("expected pairs of hexadecimal digits");
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

FileTextPtr read_file_field(const JsonField& file, const std::function<FileTextPtr(const JsonField&)>& text_of) {
  const auto probed = file.find("probed");
  if (!probed) return text_of(file.at("text"));
  const auto digest = Digest::from_hex(probed->text());
  if (!digest) probed->reject("is not a digest");
  return withheld_file(*digest);
}

RecordedTree RecordedTree::of(const SourceSet& sources, const Defines& defines) {
  RecordedTree tree{sources.layout, sources.tree->image(!sources.is_plain)};
  bool withholds = false;
  for (TreeImage::Node& node : tree.image.nodes) {
    if (node.is_withheld) node.file = withheld_file(node.file->digest);
    withholds = withholds || node.is_withheld;
  }
  if (withholds && sources_of({tree}, defines).front()->digest != sources.digest)
    tree.image = sources.tree->image(false);
  return tree;
}

Json RecordedTree::write(const std::function<std::string(const FileTextPtr&)>& add_text) const {
  Json fields{{"main", write_bytes(layout.main)}, {"search", layout.search_folders}, {"links", Json::array()}};
  for (const std::string& path : layout.pre_includes) fields["pre_includes"].push_back(write_bytes(path));
  if (!layout.searches_beside) fields["searches_beside"] = false;
  std::size_t nodes = 1;
  for (const auto& [from, name, to] : image.links) {
    Json link{{"in", from}, {"name", write_bytes(name)}};
    const auto& [file, is_withheld] = image.nodes[to];
    if (to < nodes) {
      link["to"] = to;
    } else if (file) {
      link[is_withheld ? "probed" : "text"] = is_withheld ? file->digest.hex() : add_text(file);
    }
    nodes = std::max(nodes, to + 1);
    fields["links"].push_back(std::move(link));
  }
  return fields;
}

RecordedTree RecordedTree::read(const JsonField& line, const std::function<FileTextPtr(const JsonField&)>& text_of) {
  line.allow_only({"format", "kind", "id", "sources", "main", "search", "pre_includes", "searches_beside", "links"});
  RecordedTree tree{{read_bytes(line.at("main")), line.at("search").texts()}, {}};
  for (const JsonField& path : line.items_of("pre_includes")) tree.layout.pre_includes.push_back(read_bytes(path));
  if (const auto beside = line.find("searches_beside")) tree.layout.searches_beside = beside->flag();
  for (const std::string& path : tree.layout.pre_includes) {
    if (path != quotable(path)) line.at("pre_includes").reject("has a name that no include can give");
  }
  if (line.at("links").size() > 4 * limits::kSourceFiles) {
    line.at("links").reject(fmt::format("is past the limit of {} files", limits::kSourceFiles));
  }
  auto& [nodes, links] = tree.image;
  const auto earlier_node = [&](const JsonField& field) {
    const auto node = static_cast<std::size_t>(field.integer());
    if (node >= tree.image.nodes.size()) field.reject("names no earlier link; record the source again");
    return node;
  };
  for (const JsonField& link : line.at("links").items()) {
    link.allow_only({"in", "name", "to", "text", "probed"});
    const auto to = link.find("to");
    links.push_back({earlier_node(link.at("in")), read_bytes(link.at("name")), to ? earlier_node(*to) : nodes.size()});
    if (to) continue;
    const bool is_withheld = link.find("probed").has_value();
    nodes.push_back({is_withheld || link.find("text") ? read_file_field(link, text_of) : nullptr, is_withheld});
  }
  return tree;
}

std::vector<std::shared_ptr<const SourceSet>> sources_of(const std::vector<RecordedTree>& trees,
                                                         const Defines& defines) {
  std::vector<RecordedTree> joined;
  for (const RecordedTree& tree : trees) {
    const auto takes_it = [&](RecordedTree& other) {
      return other.layout.digest() == tree.layout.digest() && other.image.merge(tree.image);
    };
    if (std::none_of(joined.begin(), joined.end(), takes_it)) joined.push_back(tree);
  }
  std::vector<std::shared_ptr<const SourceSet>> sets;
  for (const RecordedTree& tree : joined) {
    const bool has_all_texts = std::ranges::none_of(tree.image.nodes, &TreeImage::Node::is_withheld);
    SourceSet sources =
        scan_sources(std::make_shared<SourceTree>(tree.image), tree.layout, defines, has_all_texts).sources;
    sources.origin = tree.digest();
    sets.push_back(std::make_shared<const SourceSet>(std::move(sources)));
  }
  return sets;
}

}  // namespace warpkiln::detail
