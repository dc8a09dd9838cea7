#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.hpp"
#include "plan/registry.hpp"
#include "record/request.hpp"

/// The lines of a record; docs/formats.md describes them.
namespace warpkiln::detail {

inline constexpr std::int64_t kRecordFormat = 2;

struct RecordLine {
  std::string id;  // A record needs one line of each id.
  std::string text;
};

/// The id of the request's own line. Sizes count only through their buckets.
std::string record_id(const Request& request);
/// The request's line, after those that it refers to; those whose ids are `present` may be left out. Throws if a replay
/// could not give the same kernels.
std::vector<RecordLine> record_lines(const Request& request, const std::set<std::string>& present = {});
/// For a tree whose compiles needed more files than its scan reached.
std::vector<RecordLine> tree_lines(const Program& program, const std::set<std::string>& present);

/// The id of one line; empty for a blank line, a comment or a line with none. Throws if it is no line of a record.
std::string read_line_id(std::string_view line, const std::string& origin);
/// `line` is what an interrupted write leaves.
bool is_torn(std::string_view line);

/// `text` is meant as a record rather than as a workload.
bool is_record(std::string_view text);
Requests parse_record(std::string_view text, const std::string& origin, Registry& registry, Log& log);

}  // namespace warpkiln::detail
