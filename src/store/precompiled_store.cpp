#include "store/precompiled_store.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/fail.hpp"
#include "base/fields.hpp"
#include "store/cache_folder.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::uint64_t kLeastRoom = std::uint64_t{16} << 20;
constexpr std::uint64_t kMostBytesInMemory = std::uint64_t{512} << 20;
constexpr std::size_t kMostFilesInMemory = 2;

Digest seal_key(const Digest& key) { return Hasher().add("precompiled file").add(key).finish(); }

/// It changes when the file is written, or when the machine restarts and so may have lost what was not yet on disk.
std::string condition_of(const struct stat& status) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return fmt::format("{} {} {} {}.{}", boot, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

std::string checksum_of_file(const fs::path& path) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string block(std::size_t{1} << 18, '\0');
  std::uint64_t sum = 0;
  for (ssize_t count = 0; (count = ::read(file.get(), block.data(), block.size())) > 0;) {
    sum = checksum({block.data(), static_cast<std::size_t>(count)}, sum);
  }
  return std::to_string(sum);
}

std::string path_for_others(const FileDescriptor& file) {
  return fmt::format("/proc/{}/fd/{}", ::getpid(), file.get());
}

struct StoredFile {
  std::int64_t used_ms;
  std::uint64_t bytes;
  fs::path path;

  auto operator<=>(const StoredFile&) const = default;
};

/// The oldest first.
std::vector<StoredFile> files_in(const fs::path& folder) {
  std::vector<StoredFile> files;
  std::error_code absent;
  for (fs::directory_iterator entry(folder, absent), end; !absent && entry != end; entry.increment(absent)) {
    struct stat status {};
    if (::lstat(entry->path().c_str(), &status) != 0) continue;
    files.push_back({status.st_atim.tv_sec * 1000 + status.st_atim.tv_nsec / 1'000'000,
                     static_cast<std::uint64_t>(status.st_size), entry->path()});
  }
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace

PrecompiledStore::Draft::~Draft() {
  if (!memory_ && !path.empty()) ::unlink(path.c_str());
}

PrecompiledStore::PrecompiledStore(DiskCache* kernels, std::uint64_t cache_bytes, NoteStore& notes)
    : kernels_(kernels),
      cache_bytes_(cache_bytes),
      notes_(notes),
      folder_(kernels == nullptr ? fs::path() : kernels->file().parent_path() / "precompiled") {}

std::string PrecompiledStore::find(const Digest& key) {
  {
    const Lock lock(mutex_);
    for (const auto& [held, file] : in_memory_) {
      if (held == key) return path_for_others(file);
    }
  }
  const fs::path file = file_of(key);
  struct stat status {};
  if (folder_.empty() || ::stat(file.c_str(), &status) != 0 || distrust(folder_) || distrust(file)) return "";
  const auto seal = unpack_fields<std::string>(notes_.read(seal_key(key)));
  if (seal.size() != 2) return "";
  if (const std::string condition = condition_of(status); condition != seal[1]) {
    if (checksum_of_file(file) != seal[0]) return "";
    notes_.write(seal_key(key), pack_fields({seal[0], condition}));
  }
  const std::array<timespec, 2> used_now{{{0, UTIME_NOW}, {0, UTIME_OMIT}}};
  ::utimensat(AT_FDCWD, file.c_str(), used_now.data(), 0);
  return file;
}

std::unique_ptr<PrecompiledStore::Draft> PrecompiledStore::draft(const Digest& key) {
  auto draft = std::make_unique<Draft>();
  const auto lock_file = kernels_ == nullptr ? std::nullopt : kernels_->lock_file();
  if (!lock_file) {
    draft->memory_ = FileDescriptor(::memfd_create("precompiled header", MFD_CLOEXEC));
    draft->path = path_for_others(draft->memory_);
    draft->most_bytes = kMostBytesInMemory;
    return draft->memory_ ? std::move(draft) : nullptr;
  }
  ::mkdir(folder_.c_str(), 0755);
  make_room();
  std::error_code unknown;
  const std::uint64_t free_bytes = fs::space(folder_, unknown).available;
  draft->most_bytes = std::min(room_within(cache_bytes_), free_bytes / 2);
  if (unknown || distrust(folder_) || draft->most_bytes < kLeastRoom) return nullptr;
  if (draft->lock_.emplace(*lock_file, key.prefix(), std::chrono::milliseconds(0)).timed_out()) return nullptr;
  // The process id keeps writers apart where locks do not.
  const std::string path = folder_ / fmt::format("{}.{}-{}.partial", key.hex(), ::getpid(), ::syscall(SYS_gettid));
  if (!FileDescriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644))) return nullptr;
  draft->path = path;
  return draft;
}

bool PrecompiledStore::keep(Draft& draft, const Digest& key) {
  struct stat status {};
  if (::stat(draft.path.c_str(), &status) != 0 || status.st_size == 0) return false;
  if (static_cast<std::uint64_t>(status.st_size) >= draft.most_bytes) return false;
  if (draft.memory_) {
    const Lock lock(mutex_);
    in_memory_.emplace_back(key, std::move(draft.memory_));
    if (in_memory_.size() > kMostFilesInMemory) in_memory_.pop_front();
    draft.path.clear();
    return true;
  }
  notes_.write(seal_key(key), pack_fields({checksum_of_file(draft.path), condition_of(status)}));
  if (::rename(draft.path.c_str(), file_of(key).c_str()) == 0) draft.path.clear();
  make_room();
  return true;
}

void PrecompiledStore::discard(const Digest& key) {
  if (!folder_.empty()) ::unlink(file_of(key).c_str());
  const Lock lock(mutex_);
  std::erase_if(in_memory_, [&](const auto& held) { return held.first == key; });
}

std::uint64_t PrecompiledStore::bytes() const {
  std::uint64_t total = 0;
  for (const StoredFile& file : files_in(folder_)) total += file.bytes;
  return total;
}

std::uint64_t PrecompiledStore::room_within(std::uint64_t cache_bytes) {
  try {
    const std::uint64_t taken = static_cast<std::uint64_t>(kernels_->totals().bytes) + notes_.most_bytes();
    return cache_bytes - std::min(cache_bytes, taken);
  } catch (const Error&) {
    return cache_bytes / 2;
  }
}

void PrecompiledStore::prune(std::uint64_t cache_bytes, std::int64_t used_before_ms) {
  const std::vector<StoredFile> files = files_in(folder_);
  if (files.empty()) return;
  std::uint64_t total = 0;
  for (const StoredFile& file : files) total += file.bytes;
  const std::uint64_t room = room_within(cache_bytes);
  for (const auto& [used_ms, bytes, path] : files) {
    bool goes = total > room || used_ms < used_before_ms;
    if (path.extension() == ".partial") {
      // Its writer holds this lock for as long as it lives.
      const Digest key = Digest::from_hex(path.stem().stem().string()).value_or(Digest());
      goes = !FileLock(folder_.parent_path() / "locks", key.prefix(), std::chrono::milliseconds(0)).timed_out();
    }
    if (goes && ::unlink(path.c_str()) == 0) total -= bytes;
  }
}

}  // namespace warpkiln::detail
