#pragma once

#include <sys/types.h>

#include <functional>
#include <set>
#include <string>

#include "base/log.hpp"
#include "record/record_format.hpp"

namespace warpkiln::detail {

/// Appends each distinct request to a file that any number of processes share.
class Recorder {
 public:
  Recorder(fs::path file, Log& log) : file_(std::move(file)), log_(log) {}

  /// Never throws: a request that cannot be recorded is one warning.
  void add(const Request& request);
  /// After a kernel was found or compiled: adds the files that it needed, if the scan of its sources missed any.
  void add_needed_files(const Program& program);

 private:
  using Lines = std::function<std::vector<RecordLine>()>;

  void add_once(const std::string& id, const std::function<std::string()>& describe, const Lines& lines);
  void append(const Lines& lines);
  /// Reads what was appended since the last look. Returns what must precede a new line.
  std::string catch_up(int descriptor);
  void note_line(std::string_view line);

  const fs::path file_;
  Log& log_;
  Mutex mutex_;
  std::set<std::string> handled_;  // Requests that this object has seen.
  std::set<std::string> in_file_;
  ino_t inode_ = 0;
  off_t read_up_to_ = 0;
  std::size_t lines_read_ = 0;
};

}  // namespace warpkiln::detail
