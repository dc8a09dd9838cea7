// The fortified headers would define some of these functions inline.
#undef _FORTIFY_SOURCE
#include "compile_process/program/file_calls.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "compile_process/program/host_link.hpp"

namespace warpkiln::detail {
namespace {

constexpr const char* kScratchFolder = "/@scratch";

std::mutex asking;  // With --split-compile, NVRTC has threads.
protocol::Request current;
std::map<std::string, protocol::Message, std::less<>> answers;
int zeros = -1;

protocol::Message& ask_host(const char* path) {
  const std::lock_guard lock(asking);
  const auto [answer, is_new] = answers.try_emplace(path);
  if (is_new) {
    send_to_host({protocol::kFind, path});
    answer->second = receive_from_host();
  }
  errno = answer->second[0] == protocol::kFolder ? EISDIR : ENOENT;
  return answer->second;
}

std::string* text_of(const char* path) {
  protocol::Message& answer = ask_host(path);
  return answer[0] == protocol::kFile ? &answer.at(2) : nullptr;
}

/// The real file behind a path that NVRTC writes to.
std::string output_path(const char* path) {
  if (path == protocol::kPrecompiledName) return current.precompiled_file;
  return *path == '/' ? path : current.working_folder + "/" + path;
}

/// NVRTC maps a temporary file privately for its heap, and never reads it. Zeros serve as well, and take no room.
bool is_scratch_file(std::string_view path) { return path.starts_with(kScratchFolder); }

int describe(const char* path, struct stat* status) {
  if (path == protocol::kPrecompiledName) return ::fstatat(AT_FDCWD, current.precompiled_file.c_str(), status, 0);
  errno = ENOENT;
  if (is_scratch_file(path)) return -1;
  const protocol::Message& answer = ask_host(path);
  if (answer[0] == protocol::kAbsent) return -1;
  const bool is_file = answer[0] == protocol::kFile;
  *status = {};
  status->st_dev = 1;
  status->st_nlink = 1;
  status->st_mode = is_file ? S_IFREG | 0444 : S_IFDIR | 0555;
  status->st_ino = is_file ? std::stoull(answer.at(1)) : std::hash<std::string_view>()(path);
  status->st_size = is_file ? static_cast<off_t>(answer.at(2).size()) : 0;
  return 0;
}

FILE* open_stream(const char* path, const char* mode) {
  static const auto open_real = reinterpret_cast<decltype(&::fopen)>(::dlsym(RTLD_NEXT, "fopen"));
  if (is_scratch_file(path)) return ::fdopen(::dup(zeros), mode);
  if (*mode != 'r' || path == protocol::kPrecompiledName) return open_real(output_path(path).c_str(), mode);
  std::string* text = text_of(path);
  return text == nullptr ? nullptr : ::fmemopen(text->data(), text->size(), "r");
}

int open_descriptor(const char* path, int flags, mode_t mode) {
  if ((flags & O_ACCMODE) != O_RDONLY) return ::openat(AT_FDCWD, output_path(path).c_str(), flags, mode);
  const std::string* text = text_of(path);
  if (text == nullptr) return -1;
  const int copy = ::memfd_create("source", MFD_CLOEXEC);
  if (::pwrite(copy, text->data(), text->size(), 0) == static_cast<ssize_t>(text->size())) return copy;
  ::close(copy);
  return -1;
}

}  // namespace

void prepare_file_calls() {
  ::setenv("TMPDIR", kScratchFolder, 1);
  zeros = ::openat(AT_FDCWD, "/dev/zero", O_RDWR);
}

void begin_file_calls(const protocol::Request& request) {
  current = request;
  answers.clear();
}

}  // namespace warpkiln::detail

using namespace warpkiln::detail;

#pragma GCC visibility push(default)
extern "C" {

FILE* fopen(const char* path, const char* mode) { return open_stream(path, mode); }
FILE* fopen64(const char* path, const char* mode) { return open_stream(path, mode); }

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_descriptor(path, flags, mode);
}

// A library that was built against glibc before 2.33 calls the first two, and a later one the others.
int __xstat(int /*version*/, const char* path, struct stat* status) noexcept { return describe(path, status); }
int __lxstat(int /*version*/, const char* path, struct stat* status) noexcept { return describe(path, status); }
int stat(const char* path, struct stat* status) noexcept { return describe(path, status); }
int lstat(const char* path, struct stat* status) noexcept { return describe(path, status); }

int access(const char* path, int /*mode*/) noexcept {
  struct stat status {};
  return describe(path, &status);
}

/// Line tables hold the working folder, and a cubin must not depend on where it was compiled.
char* getcwd(char* folder, std::size_t /*size*/) noexcept {
  return folder == nullptr ? ::strdup(".") : static_cast<char*>(std::memcpy(folder, ".", sizeof(".")));
}

// NVRTC removes only its scratch file, which is not real, and a precompiled header that it is about to write.
int remove(const char* /*path*/) noexcept { return 0; }
int unlink(const char* /*path*/) noexcept { return 0; }
}
#pragma GCC visibility pop
