#include "record/recorder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/fail.hpp"
#include "base/signal_shield.hpp"
#include "record/record_format.hpp"
#include "store/file_lock.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::chrono::seconds kLockPatience(5);

[[noreturn]] void fail_on_file() {
  fail(ErrorCode::io, "{}; point WARPKILN_RECORD at a file that can be written", errno_text());
}

std::string read_from(int descriptor, off_t offset, std::size_t size) {
  std::string text(size, '\0');
  std::size_t filled = 0;
  while (filled < size) {
    const ssize_t count = ::pread(descriptor, &text[filled], size - filled, offset + static_cast<off_t>(filled));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_on_file();
    if (count > 0) filled += static_cast<std::size_t>(count);
  }
  text.resize(filled);
  return text;
}

}  // namespace

void Recorder::add(const Request& request) {
  if (request.is_outline()) return;
  add_once(
      record_id(request) + request.origin().hex(), [&] { return request.describe(); },
      [&] { return record_lines(request, in_file_); });
}

void Recorder::add_needed_files(const Program& program) {
  const SourceSet& sources = *program.sources;
  if (!sources.tree || !sources.tree->needs_unlisted_file()) return;
  add_once(
      sources.digest.hex() + sources.tree->image(true).digest().hex(), [&] { return sources.main().name; },
      [&] { return tree_lines(program, in_file_); });
}

void Recorder::add_once(const std::string& id, const std::function<std::string()>& describe, const Lines& lines) {
  const Lock lock(mutex_);
  if (!handled_.insert(id).second) return;
  try {
    append(lines);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::io) {
      log_.warn_once(file_.string(), "cannot record to '{}': {}", file_.string(), error.what());
    } else {
      log_.warn_once(error.what(), "{} is not recorded: {}", describe(), error.what());
    }
  }
}

void Recorder::append(const Lines& lines) {
  std::error_code ignored;
  fs::create_directories(file_.parent_path(), ignored);
  const FileDescriptor file(::open(file_.c_str(), O_RDWR | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666));
  if (!file) fail_on_file();
  const FileLock lock(fs::canonical(file_, ignored), 0, kLockPatience);

  const SignalShield shield(SIGXFSZ);
  std::string text = catch_up(file.get());
  std::set<std::string> written;
  for (const RecordLine& line : lines()) {
    if (!in_file_.contains(line.id) && written.insert(line.id).second) text += line.text + "\n";
  }
  if (!written.empty() && !write_all(file.get(), text)) fail_on_file();
  in_file_.merge(written);
  catch_up(file.get());
}

void Recorder::note_line(std::string_view line) {
  try {
    in_file_.insert(read_line_id(normalise_text(std::string(line)), fmt::format("line {}", lines_read_ + 1)));
  } catch (const Error& error) {
    fail(ErrorCode::io, "{}. The file is left untouched; mend it, or point WARPKILN_RECORD at another", error.what());
  }
}

std::string Recorder::catch_up(int descriptor) {
  struct stat status {};
  if (::fstat(descriptor, &status) != 0) fail_on_file();
  if (!S_ISREG(status.st_mode)) return "";
  if (static_cast<std::size_t>(status.st_size) > limits::kRecordBytes) {
    fail(ErrorCode::io, "it is over the limit of {}; start another", format_byte_size(limits::kRecordBytes));
  }
  if (status.st_ino != inode_ || status.st_size < read_up_to_) {  // It was replaced or emptied.
    in_file_.clear();
    inode_ = status.st_ino;
    read_up_to_ = 0;
    lines_read_ = 0;
  }
  const std::string fresh = read_from(descriptor, read_up_to_, static_cast<std::size_t>(status.st_size - read_up_to_));
  std::string_view rest = fresh;
  for (std::size_t end = rest.find('\n'); end != std::string_view::npos; end = rest.find('\n')) {
    note_line(rest.substr(0, end));
    ++lines_read_;
    read_up_to_ += static_cast<off_t>(end + 1);
    rest.remove_prefix(end + 1);
  }
  if (rest.empty()) return "";
  if (!is_torn(rest)) {
    note_line(rest);
    return "\n";
  }
  if (::ftruncate(descriptor, read_up_to_) != 0) fail_on_file();
  return "";
}

}  // namespace warpkiln::detail
